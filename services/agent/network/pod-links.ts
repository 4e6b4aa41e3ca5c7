import { createKeyedLimiter, createLimiter } from '../../../libs/basics/async/limiter.ts';
import { messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { contains } from '../../../libs/basics/net/ipv4.ts';
import { trimmedLines } from '../../../libs/basics/text/trim.ts';
import { gatewayOf } from '../../../libs/model/network/addresses.ts';
import type { Allocations, PodAllocation } from './allocations.ts';
import { linkExists } from './host/sysctls.ts';
import { isPodLink, type KernelState } from './links/kernel-state.ts';
import { isSameNamespace, type OpenNamespace, openNamespace, reopenNamespace } from './links/pod-namespace.ts';
import { configureMachineEnd, configurePodEnd, deleteLink, podLinkOf, type Veth, vethCheckOf } from './links/veth.ts';
import { loopbackRulesOf } from './loopback.ts';
import type { AttachedPod, MachineView } from './machine-view.ts';

const REPAIRS_AT_ONCE = 4;

export interface PodLinksOptions {
  readonly allocations: Allocations;
  view(): MachineView;
  mtu(): number;
  /** Resolves once the rules are in step with the pod's entry in `attached`. */
  commitPod(uid: string): Promise<void>;
}

/** The links of the machine's pods. Work on one address is done in order, and on different ones side by side. */
export interface PodLinks {
  /** By uid. */
  readonly attached: ReadonlyMap<string, AttachedPod>;
  attach(allocation: PodAllocation, namespacePath: string): Promise<void>;
  /** After a change to the allocation's pod. */
  update(allocation: PodAllocation): Promise<void>;
  detach(allocation: PodAllocation): Promise<void>;
  /** Renews the rules inside pods. Given the kernel's state, also repairs links. Resolves to what failed. */
  sync(kernel?: KernelState): Promise<string[]>;
  idle(): Promise<void>;
}

const asAttached = ({ pod, node, address }: PodAllocation): AttachedPod => ({
  ...pod,
  node,
  address,
  link: podLinkOf(address),
});

/** Unlike Promise.all, waits for the rest when one fails, since they use a namespace that is then closed. */
async function allFinished(work: readonly Promise<unknown>[]): Promise<void> {
  await Promise.allSettled(work);
  await Promise.all(work);
}

export function createPodLinks({ allocations, view, mtu, commitPod }: PodLinksOptions): PodLinks {
  const linked = (): PodAllocation[] => [...allocations.pods.values()].filter(({ namespace }) => namespace);
  const attached = new Map(linked().map((each) => [each.pod.uid, asAttached(each)]));
  /** The rules inside each pod, by uid. */
  const loopbackRules = new Map<string, string>();
  const byLink = createKeyedLimiter(1);
  const repairs = createLimiter(REPAIRS_AT_ONCE);
  const inOrder = ({ address }: PodAllocation, work: () => Promise<void>): Promise<void> =>
    byLink.run(podLinkOf(address), work);

  function vethOf({ address }: PodAllocation): Veth {
    const { subnets, gateway: source } = view();
    const local = subnets.find(({ subnet }) => contains(subnet, address));
    if (local === undefined) refuse(`${address} is no longer in the node's subnet`);
    return { address, gateway: gatewayOf(local.subnet), source, mtu: mtu() };
  }

  async function syncLoopback(allocation: PodAllocation, namespace: OpenNamespace): Promise<void> {
    const rules = loopbackRulesOf(asAttached(allocation), view());
    if (rules !== loopbackRules.get(allocation.pod.uid)) await namespace.run(['nft', '-f', '-'], rules);
    loopbackRules.set(allocation.pod.uid, rules);
  }

  async function connect(allocation: PodAllocation, namespace: OpenNamespace): Promise<void> {
    const veth = vethOf(allocation);
    attached.set(allocation.pod.uid, asAttached(allocation));
    const committed = commitPod(allocation.pod.uid);
    await allFinished([committed, configureMachineEnd(veth, namespace), syncLoopback(allocation, namespace)]);
    await configurePodEnd(veth, namespace);
  }

  async function disconnect(allocation: PodAllocation): Promise<void> {
    const { uid } = allocation.pod;
    if (attached.get(uid)?.address !== allocation.address) return;
    allocation.namespace = undefined;
    await deleteLink(podLinkOf(allocation.address)).finally(() => forget(uid));
  }

  /** A link that could not be deleted carries nothing without the pod's rules, and the next repair tries again. */
  async function forget(uid: string): Promise<void> {
    attached.delete(uid);
    loopbackRules.delete(uid);
    await allFinished([commitPod(uid), allocations.save()]);
  }

  async function attach(allocation: PodAllocation, namespacePath: string): Promise<void> {
    if (allocations.pods.get(allocation.pod.uid) !== allocation) refuse('the pod no longer has its address');
    const link = podLinkOf(allocation.address);
    const namespace = await openNamespace(namespacePath);
    try {
      if (!isSameNamespace(namespace.id, allocation.namespace) || !linkExists(link)) {
        allocation.namespace = undefined;
        loopbackRules.delete(allocation.pod.uid);
        await deleteLink(link);
      }
      await connect(allocation, namespace);
      allocation.namespace = namespace.id;
      await allocations.save();
    } catch (error) {
      // The first failure is the one to report.
      if (allocation.namespace === undefined) await disconnect(allocation).catch(() => {});
      throw error;
    } finally {
      await namespace.close();
    }
  }

  async function repair(allocation: PodAllocation, work: typeof connect): Promise<void> {
    if (allocation.namespace === undefined) return;
    const namespace = await reopenNamespace(allocation.namespace);
    if (namespace) return work(allocation, namespace).finally(namespace.close);
    // The namespace may outlive the process through which it was reached, and its link then still works.
    if (!linkExists(podLinkOf(allocation.address))) await disconnect(allocation);
  }

  /** Such as one that an agent was making when it died. */
  function deleteStrayLinks({ links }: KernelState): Promise<void>[] {
    const isInUse = (link: string): boolean => [...attached.values()].some((pod) => pod.link === link);
    const known = new Set([...attached.values()].map(({ link }) => link));
    const stray = [...links.keys()].filter((link) => isPodLink(link) && !known.has(link));
    return stray.map((link) => byLink.run(link, async () => (isInUse(link) ? undefined : deleteLink(link))));
  }

  async function sync(kernel?: KernelState): Promise<string[]> {
    const isIntact = kernel ? vethCheckOf(kernel) : () => true;
    const work = linked().map(async (allocation) => {
      const isBroken = !isIntact(vethOf(allocation));
      const isStale = loopbackRulesOf(asAttached(allocation), view()) !== loopbackRules.get(allocation.pod.uid);
      if (!isBroken && !isStale) return;
      await repairs(() => inOrder(allocation, () => repair(allocation, isBroken ? connect : syncLoopback)));
    });
    const outcomes = await Promise.allSettled([...work, ...(kernel ? deleteStrayLinks(kernel) : [])]);
    const failure = outcomes.find((outcome) => outcome.status === 'rejected');
    return failure ? [`a pod's link cannot be repaired: ${trimmedLines(messageOf(failure.reason))[0]}`] : [];
  }

  return {
    attached,
    attach: (allocation, namespacePath) => inOrder(allocation, () => attach(allocation, namespacePath)),
    update: (allocation) =>
      inOrder(allocation, async () => {
        if (!attached.has(allocation.pod.uid)) return;
        attached.set(allocation.pod.uid, asAttached(allocation));
        await allFinished([commitPod(allocation.pod.uid), repair(allocation, syncLoopback)]);
      }),
    detach: (allocation) => inOrder(allocation, () => disconnect(allocation)),
    sync,
    idle: byLink.idle,
  };
}
