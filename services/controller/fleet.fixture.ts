import { create } from '@bufbuild/protobuf';
import { NodeDescriptionSchema, OfferSchema } from '../../gen/berth/internal/v1/node_pb.ts';
import { ReplicationReportSchema } from '../../gen/berth/internal/v1/replication_pb.ts';
import { BindingSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { PodStatusSchema } from '../../gen/berth/v1/pod_pb.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { STOPPED_FOR_ANNOTATION } from '../../libs/model/pods/pod-marks.ts';
import { checkPod, putStatus, removePod } from '../../libs/model/pods/pod-operations.ts';
import { bindingKey, isFinal, isTerminating, PODS, type PodRecord } from '../../libs/model/pods/pod-record.ts';
import type { PodCache } from '../../libs/model/pods/pod-table.ts';
import { timestamp } from '../../libs/model/resources/metadata.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { LOCAL_CLUSTER, subjects } from '../../libs/transport/bus/subjects.ts';
import { put, type Transaction } from '../../libs/transport/store/operations.ts';
import type { Store } from '../../libs/transport/store/store.ts';

const description = toBinary(NodeDescriptionSchema, {
  status: { allocatable: { cpu: '4', pods: '110' }, runtimes: ['process'] },
});

export const commandOf = (pod: PodRecord): string => pod.spec.containers[0].command[0];

export function statusFor(command: string) {
  const phase = { done: 'Succeeded', fail: 'Failed' }[command] ?? 'Running';
  const ready = phase === 'Running' && command !== 'broken' && command !== 'crash';
  const waiting = { reason: 'CrashLoopBackOff', message: 'exited with code 3' };
  const containerStatuses = command === 'crash' ? [{ name: 'main', state: { waiting } }] : [];
  const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: timestamp() }];
  return create(PodStatusSchema, { phase, conditions, containerStatuses });
}

/**
 * Plays the scheduler, pod-source and the agents, so that a test decides what happens to each pod. A pod's command
 * says how it goes: "broken" never gets ready, "crash" keeps crashing, "done" succeeds, "fail" fails,
 * and any other runs and is ready.
 */
export function playFleet({ bus, store, pods, names }: { bus: Bus; store: Store; pods: PodCache; names: string[] }) {
  const fleet = {
    /** Nodes that neither offer nor report. */
    silent: new Set<string>(),
    /** Nodes that take no new pod. */
    full: new Set<string>(),
    /** While set, a pod that is told to stop does not exit. */
    slowExits: false,
    /** Cleared by a test that runs the real scheduler. */
    places: true,
    /** What each node says of replicas in its offers. */
    replication: new Map<string, object>(),
    /** Raised to play a restart of every agent. */
    boot: 0n,
    async close() {
      stop.abort();
      await running;
    },
  };

  let placed = 0;
  function place(pod: PodRecord): Transaction {
    const { requiredNode } = pod.stored;
    const open = names.filter((name) => !fleet.silent.has(name) && !fleet.full.has(name));
    const node = requiredNode ? open.find((name) => name === requiredNode) : open[placed++ % open.length];
    const target = { collection: PODS, key: bindingKey(pod.key), ifRevision: 0n };
    if (node) return [checkPod(pod), put(target, toBinary(BindingSchema, { node, podUid: pod.metadata.uid }))];
    const conditions = [{ type: 'PodScheduled', status: 'False', message: 'no room' }];
    return pod.status ? [] : [checkPod(pod), putStatus(pod, create(PodStatusSchema, { phase: 'Pending', conditions }))];
  }

  function advance(pod: PodRecord): Transaction {
    if (pod.node === '') return fleet.places ? place(pod) : [];
    if (fleet.silent.has(pod.node)) return [];
    if (isTerminating(pod)) return fleet.slowExits ? [] : removePod(pod);
    if (isFinal(pod.status)) return [];
    if (STOPPED_FOR_ANNOTATION in pod.metadata.annotations) return [checkPod(pod), putStatus(pod, statusFor('fail'))];
    if (pod.status?.phase === 'Running') return [];
    return [checkPod(pod), putStatus(pod, statusFor(commandOf(pod)))];
  }

  const stop = new AbortController();
  async function repeat(work: (round: number) => unknown): Promise<void> {
    for (let round = 0; !stop.signal.aborted; round++) {
      await work(round);
      await sleep(5, stop.signal);
    }
  }

  function sendOffers(sequence: number): void {
    for (const name of names.filter((each) => !fleet.silent.has(each))) {
      const replication = toBinary(ReplicationReportSchema, fleet.replication.get(name) ?? {});
      const offer = toBinary(OfferSchema, { description, boot: fleet.boot, sequence, replication });
      bus.publish(subjects.offer(LOCAL_CLUSTER, name), offer);
    }
  }

  // Two loops, so that a slow commit does not make the nodes look silent.
  const running = Promise.all([
    repeat(sendOffers),
    repeat(() => store.commit([...pods.pods.values()].map(advance).filter((transaction) => transaction.length > 0))),
  ]);
  return fleet;
}
