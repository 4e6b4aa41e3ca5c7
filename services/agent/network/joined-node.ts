import { create } from '@bufbuild/protobuf';
import { NodeNetworkSchema } from '../../../gen/berth/v1/pod_network_pb.ts';
import { createDeferred } from '../../../libs/basics/async/wait.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { nodeServicesAddressOf } from '../../../libs/model/network/addresses.ts';
import { borrowRoutes } from '../../../libs/model/routes/routes-cache.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import type { NodeAllocation, PodAllocation } from './allocations.ts';
import type { DataPlane } from './data-plane.ts';
import { linkExists } from './host/sysctls.ts';
import type { MachineNetwork } from './machine-network.ts';
import { NODE_LINK } from './machine-view.ts';
import type { NetworkPod, PodNetwork } from './node-network.ts';
import { policyRevisionOf } from './policy/policy-rules.ts';

/** A new node gets its subnet a moment after its first offer, and a pod may be placed on it before that. */
const SUBNET_WAIT_MS = 15_000;
const POLICY_WAIT_MS = 10_000;

export interface JoinOptions {
  readonly node: string;
  readonly api: Channel;
  readonly log: Logger;
}

/** Adds a node to the machine's network. */
export function joinMachine(machine: MachineNetwork, { node, api, log }: JoinOptions): Omit<PodNetwork, 'close'> {
  const { routes, allocations } = machine;
  const listeners: (() => void)[] = [];
  const waiters = new Set<() => void>();
  let announced = '';

  /** Resolves to whether the condition came to hold in time. */
  async function until(condition: () => unknown, signal: AbortSignal, timeoutMs?: number): Promise<boolean> {
    const over = createDeferred();
    const check = (): void => void ((signal.aborted || condition()) && over.resolve());
    const timer = timeoutMs === undefined ? undefined : setTimeout(over.resolve, timeoutMs);
    waiters.add(check);
    signal.addEventListener('abort', check);
    check();
    await over.promise;
    clearTimeout(timer);
    waiters.delete(check);
    signal.removeEventListener('abort', check);
    signal.throwIfAborted();
    return Boolean(condition());
  }

  const isUsable = (): boolean => machine.facts() !== undefined && !machine.facts()?.obstacle;
  const isEnabled = (): boolean => routes.table.network()?.mode === 'Enabled' && isUsable();
  const ownSubnet = (): NodeAllocation | undefined => allocations.nodes.get(node);
  const takesPods = (): boolean => isEnabled() && Boolean(ownSubnet() && routes.table.nodes.get(node)?.subnet);
  const publishesPorts = (): boolean => routes.table.network()?.publishesPorts ?? false;
  const hasPassed = (): boolean => machine.facts() !== undefined || machine.failure() !== undefined;

  function allocationOf(uid: string): PodAllocation | undefined {
    const allocation = allocations.pods.get(uid);
    return allocation?.node === node ? allocation : undefined;
  }

  /** Undefined unless it serves this node's subnet. */
  function dataPlane(): DataPlane | undefined {
    const found = machine.dataPlane();
    const subnet = found?.subnetOf(node);
    return subnet !== undefined && subnet === ownSubnet()?.subnet ? found : undefined;
  }

  async function setUp(): Promise<DataPlane> {
    if (!dataPlane() || !linkExists(NODE_LINK)) await machine.reconcile();
    const found = linkExists(NODE_LINK) ? dataPlane() : undefined;
    return found ?? refuse(machine.facts()?.obstacle ?? machine.problems()[0] ?? 'the pod network is not set up');
  }

  function describe(): ReturnType<PodNetwork['describe']> {
    const { obstacle, linkMtu, otherAddresses, router } = machine.facts() ?? {};
    const isSetUp = dataPlane() !== undefined;
    const status = create(NodeNetworkSchema, {
      ...machine.wireguard,
      ...machine.reachability(),
      lacking: machine.facts() === undefined ? machine.failure() : isSetUp ? '' : obstacle,
      subnet: isSetUp ? ownSubnet()?.subnet : '',
      mtu: linkMtu,
      otherAddresses,
      routerPorts: router && !/^(127\.|::1$|localhost$)/.test(router.host) ? [...router.ports] : [],
      problems: [...(obstacle && isSetUp ? [obstacle] : []), ...machine.problems()],
    });
    return { status: hasPassed() ? status : undefined, takesPods: takesPods() };
  }

  function update(pod: NetworkPod): void {
    const allocation = allocationOf(pod.uid);
    if (allocation === undefined || JSON.stringify(allocation.pod) === JSON.stringify(pod)) return;
    allocation.pod = pod;
    Promise.all([machine.dataPlane()?.pods.update(allocation), allocations.save()]).catch((err) =>
      log.warn({ err, pod: pod.name }, "a pod's rules are out of date"),
    );
  }

  async function detach(uid: string): Promise<void> {
    const allocation = allocationOf(uid);
    if (allocation === undefined) return;
    await machine.dataPlane()?.pods.detach(allocation);
    allocation.namespace = undefined;
  }

  async function release(uid: string): Promise<void> {
    const allocation = allocationOf(uid);
    if (allocation === undefined) return;
    // Forgotten first, so that an attach that is waiting its turn is refused.
    allocations.pods.delete(uid);
    await machine.dataPlane()?.pods.detach(allocation);
    await allocations.save();
  }

  machine.nodes.set(node, {
    api,
    onChange() {
      for (const check of waiters) check();
      const now = JSON.stringify([describe(), publishesPorts(), ownSubnet()?.subnet]);
      if (now === announced || !hasPassed()) return;
      announced = now;
      for (const listener of listeners) listener();
    },
  });

  return {
    routes: borrowRoutes(routes),
    async takesPods(signal) {
      await until(hasPassed, signal);
      await until(() => takesPods() || !isEnabled(), signal, SUBNET_WAIT_MS);
      return takesPods();
    },
    async reserve(pod, signal) {
      await until(hasPassed, signal);
      await until(() => ownSubnet() || machine.facts()?.obstacle, signal, SUBNET_WAIT_MS);
      const subnet = ownSubnet() ?? refuse(machine.facts()?.obstacle ?? `the cluster has given ${node} no subnet`);
      update(pod);
      const { address } = allocationOf(pod.uid) ?? allocations.allocate(subnet, pod);
      await Promise.all([allocations.save(), setUp()]);
      return allocationOf(pod.uid)?.address === address ? address : refuse(`${node}'s subnet has just changed`);
    },
    async attach(uid, { namespacePath, policyRevision, signal }) {
      if (!(await until(() => policyRevisionOf(routes.table) >= policyRevision, signal, POLICY_WAIT_MS))) {
        throw new BerthError(
          'Unavailable',
          "the newest NetworkPolicy of the pod's namespace has not reached this node",
        );
      }
      const allocation = allocationOf(uid) ?? refuse('the pod has no address on the pod network');
      // After a crash the rules are rebuilt from the saved routes, which must not be older than the pod's policies.
      await Promise.all([(await setUp()).pods.attach(allocation, namespacePath), routes.flush()]);
    },
    update,
    detach,
    release,
    async retain(uids) {
      await Promise.all(allocations.podsOf(node).map(({ pod }) => uids.has(pod.uid) || release(pod.uid)));
    },
    nodeServicesAddress() {
      const view = dataPlane()?.view();
      return view && nodeServicesAddressOf(view.serviceRange);
    },
    publishesPorts,
    describe,
    onChange: (listener) => void listeners.push(listener),
  };
}
