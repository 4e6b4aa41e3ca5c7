import type { Bind, Preemption } from '../../../../gen/berth/internal/v1/binds_pb.ts';
import { BindReplySchema, BindRequestSchema } from '../../../../gen/berth/internal/v1/binds_pb.ts';
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { backoffMs, createScope, sleep, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { KubeClient } from '../../../../libs/client/kubernetes/client.ts';
import { diskUserOf } from '../../../../libs/client/kubernetes/local-disks.ts';
import { type KubePod, kubeKey, pathOf } from '../../../../libs/client/kubernetes/objects.ts';
import { mayRunOn } from '../../../../libs/decisions/placement/constraints/eligibility.ts';
import { demandOf, parseAmounts } from '../../../../libs/model/pods/demand.ts';
import { hostPortsClash } from '../../../../libs/model/pods/host-ports.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Bus, BusMessage } from '../../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../../libs/transport/bus/subjects.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { askForVolume, type ClaimBinding, matchClaims, untilBound } from './claim-binding.ts';
import type { PodPublisherOptions } from './pod-publisher.ts';
import { isWaiting, type PodPublisher, type PublishedPod } from './pod-publisher.ts';

const WRITES_AT_ONCE = 32;
const RESEND = { firstMs: 100, maxMs: 5_000 };
const FAILURE_BACKOFF = { firstMs: 500, maxMs: 10_000 };

interface Options extends PodPublisherOptions {
  readonly bus: Bus;
  readonly cluster: string;
  readonly client: KubeClient;
  readonly pods: PodPublisher;
  readonly observe: boolean;
  /** Why what is known of the cluster may be out of date. */
  problem(): string | undefined;
}

/** Rechecks capacity, which another scheduler may have taken since Berth's scheduler decided. */
function shortageOn(node: Node, { template }: PublishedPod, residents: Iterable<PublishedPod>): string | undefined {
  const { amounts, hostPorts } = demandOf(template.spec);
  const free = parseAmounts(node.status?.allocatable ?? {});
  for (const resident of residents) {
    const held = demandOf(resident.template.spec);
    for (const [resource, amount] of held.amounts) free.set(resource, (free.get(resource) ?? 0) - amount);
    const port = held.hostPorts.find((each) => hostPorts.some((wanted) => hostPortsClash(wanted, each)));
    if (port) return `port ${port} is taken there`;
  }
  const [resource] = [...amounts].find(([name, amount]) => amount > (free.get(name) ?? 0)) ?? [];
  return resource && `it has too little ${resource} free`;
}

/**
 * Applies the scheduler's requests to Kubernetes. It replies as soon as the binds are accepted, without waiting for the
 * API server, since a bind may wait minutes for a volume.
 */
export function startBinder(term: Term, options: Options): void {
  const { bus, cluster, feeds, client, watchers, pods, disks, volumes, reporter, observe, problem } = options;
  const limitWrites = createLimiter(WRITES_AT_ONCE);
  /** The binds under way, by pod key. Each is aborted, which releases its disks, when its pod stops waiting. */
  const attempts = new Map<string, AbortController>();
  const failures = new Map<string, number>();
  let latestTerm = 0n;

  watchers.pods.onChange((key, next) => {
    if (isWaiting(next)) return;
    attempts.get(key)?.abort('settled');
    attempts.delete(key);
    failures.delete(key);
  });

  /** Repeats the Binding until its outcome is known. Capacity that it may have taken must not go to another pod. */
  async function commit(pod: KubePod, node: string, signal: AbortSignal): Promise<void> {
    const { name, namespace, uid } = pod.metadata;
    const key = kubeKey(pod.metadata);
    const body = { metadata: { name, namespace, uid }, target: { kind: 'Node', name: node } };
    for (let tries = 1; !signal.aborted; tries++) {
      try {
        const sent = await limitWrites(
          async () => !signal.aborted && client.call('POST', `${pathOf('pods', key)}/binding`, { body }),
        );
        if (sent) reporter.scheduled(pod, node);
        return;
      } catch (error) {
        // The pod is gone, replaced, or has a node, perhaps by an earlier try. The watch will show which.
        if (hasCode(error, 'NotFound') || (hasCode(error, 'Aborted') && (await hasStoppedWaiting(pod)))) return;
        if (hasCode(error, 'PermissionDenied', 'InvalidArgument') && (await hasStoppedWaiting(pod)) === false)
          throw error;
        if (!signal.aborted) pods.setProgress(key, { node, note: `its bind to ${node} is stuck: ${messageOf(error)}` });
        await sleep(backoffMs(tries, RESEND), signal);
      }
    }
  }

  /** Undefined if the API server does not answer. */
  async function hasStoppedWaiting({ metadata }: KubePod): Promise<boolean | undefined> {
    try {
      const now = await client.call<KubePod>('GET', pathOf('pods', kubeKey(metadata)));
      return now.metadata.uid !== metadata.uid || !isWaiting(now);
    } catch (error) {
      return hasCode(error, 'NotFound') || undefined;
    }
  }

  async function bindWithClaims(
    pod: KubePod,
    node: Node,
    bindings: ClaimBinding[],
    attempt: AbortController,
  ): Promise<void> {
    const [key, { name }, { signal }] = [kubeKey(pod.metadata), metaOf(node), attempt];
    try {
      if (bindings.length > 0) {
        await limitWrites(async () => {
          for (const binding of bindings) if (!signal.aborted) await askForVolume(client, binding, name);
        });
        await untilBound(bindings, { node, watchers, signal });
      }
      await commit(pod, name, signal);
    } catch (error) {
      if (signal.aborted) return;
      attempt.abort();
      const backoff = createScope(term.signal);
      attempts.set(key, backoff);
      const times = (failures.get(key) ?? 0) + 1;
      failures.set(key, times);
      if (hasCode(error, 'FailedPrecondition')) pods.avoid(key, name);
      pods.setProgress(key, { node: '', note: `the bind to ${name} failed: ${messageOf(error)}` });
      await sleep(backoffMs(times, FAILURE_BACKOFF), backoff.signal);
      if (!backoff.signal.aborted) pods.setProgress(key, undefined);
      backoff.abort();
    }
  }

  /** Reserves the volumes and the disk space that the pod needs on the node, until the attempt ends. */
  function reserveStorage(pod: KubePod, node: Node, binpack: boolean, attempt: AbortSignal): ClaimBinding[] | string {
    if (pod.spec.volumes === undefined) return [];
    const bindings = matchClaims(volumes.requirementsOf(pod).waiting, node);
    if (typeof bindings === 'string') return bindings;
    const { fit } = disks.ledger.reserve(diskUserOf(pod), metaOf(node).name, binpack ? 'binpack' : 'spread');
    if (!fit.fits) return `its disks do not fit (${fit.reason})`;
    const taken = bindings.flatMap(({ claim, volume }) => (volume ? [{ claim, name: metaOf(volume).name }] : []));
    for (const { name, claim } of taken) volumes.assumed.set(name, metaOf(claim).uid);
    attempt.addEventListener('abort', () => {
      disks.ledger.release(pod.metadata.uid);
      for (const { name } of taken) volumes.assumed.delete(name);
    });
    return bindings;
  }

  /** Says why the bind is refused. An accepted pod is charged until it is seen bound or gone, or the bind fails. */
  function bind({ key, uid, node: name, binpack }: Bind): string | undefined {
    const [published, node] = [pods.get(key), volumes.nodeWithSlots(name)];
    if (published?.pod.metadata.uid !== uid) return 'the pod is gone';
    if (published.node === name) return undefined;
    if (!published.isPlaceable) return 'the pod is no longer waiting for a node';
    if (node === undefined) return 'the node is gone';
    if (!mayRunOn(published.template.spec, node)) return "the node's labels or taints have changed";
    const shortage = shortageOn(node, published, pods.on(name));
    if (shortage) return shortage;
    const attempt = createScope(term.signal);
    const bindings = reserveStorage(published.pod, node, binpack, attempt.signal);
    if (typeof bindings === 'string') {
      attempt.abort();
      return bindings;
    }
    attempts.set(key, attempt);
    const doing = bindings.length > 0 ? `its claims are being bound on ${name}` : `it is being bound to ${name}`;
    const note = observe ? `it would go to ${name}, but Berth is only observing` : doing;
    pods.setProgress(key, { node: name, note });
    if (observe) reporter.scheduled(published.pod, name);
    else void bindWithClaims(published.pod, node, bindings, attempt);
    return undefined;
  }

  /** Uses the Eviction API, so that the API server enforces the disruption budgets too. */
  async function evict(victim: KubePod, by: KubePod, node: string): Promise<void> {
    const { name, namespace, uid } = victim.metadata;
    const eviction = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name, namespace } };
    const body = { ...eviction, deleteOptions: { preconditions: { uid } } };
    if (!observe) await client.call('POST', `${pathOf('pods', kubeKey(victim.metadata))}/eviction`, { body });
    reporter.preempted(victim, by, node);
  }

  async function preempt({ pod: reference, node, victims }: Preemption): Promise<void> {
    const { pod, isPlaceable } = pods.get(reference?.key ?? '') ?? {};
    if (!pod || !isPlaceable || pod.metadata.uid !== reference?.uid) return;
    if (!observe && pod.status?.nominatedNodeName !== node) {
      const body = { metadata: { uid: reference.uid }, status: { nominatedNodeName: node } };
      await client.call('PATCH', `${pathOf('pods', reference.key)}/status`, { body });
    }
    const present = victims.flatMap(({ key, uid }) => {
      const victim = watchers.pods.items.get(key);
      const isThere = victim?.metadata.uid === uid && (victim.spec.nodeName === node || attempts.has(key));
      return isThere && !victim.metadata.deletionTimestamp ? [victim] : [];
    });
    await Promise.all(present.map((victim) => evict(victim, pod, node)));
  }

  function handle(message: BusMessage): void {
    const request = fromBinary(BindRequestSchema, message.data);
    // The scheduler resends an unanswered request, so it is handled once the watches are back.
    if (request.term < latestTerm || problem() !== undefined) return;
    latestTerm = request.term;
    const refusals = request.binds.flatMap((each, index) => {
      const reason = bind(each);
      return reason === undefined ? [] : [{ index, reason }];
    });
    for (const preemption of request.preemptions) {
      // The scheduler sees that the victims stay, and decides again.
      preempt(preemption).catch((error) => term.log.warn({ reason: messageOf(error) }, 'a preemption failed'));
    }
    for (const { pods: references, message: reason } of request.unplaced) {
      for (const { key, uid } of references) {
        const published = pods.get(key);
        if (published?.isPlaceable && published.pod.metadata.uid === uid) reporter.unschedulable(key, reason);
      }
    }
    feeds.flush();
    message.respond(toBinary(BindReplySchema, { refusals }));
  }

  term.addRunnable('decisions', async (signal) => {
    const unsubscribe = bus.subscribe(subjects.binds(cluster), handle);
    await untilAborted(signal);
    unsubscribe();
  });
}
