import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { PodReportSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { createDeferred, createScope } from '../../../libs/basics/async/wait.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import { containersOf } from '../../../libs/model/tenants/pod-specs.ts';
import type { PodRuns } from '../disks/lease/volume-leases.ts';
import type { LocalPods } from '../node/local-node.ts';
import { removeWritten } from '../system/as-root.ts';
import { namesIn } from '../system/paths.ts';
import { refusalOf } from './admission.ts';
import type { NodeContext } from './pod-context.ts';
import { loadPodState, newPodState, type PodFailure, type PodState, type WantedPod } from './pod-state.ts';
import { type PodWorker, startPodWorker } from './pod-worker.ts';

/** `ended` means that the cluster has recorded the pod's end, so it must not run again. */
export type ListedPod = WantedPod & { readonly ended: boolean };

/** The pods on a node. */
export interface PodSet extends LocalPods, Pick<PodRuns, 'runsOf' | 'killRuns'> {
  /** Replaces all the node's pods of one origin with these. */
  replace(origin: 'static' | 'cluster', pods: readonly ListedPod[]): void;
  staticPods(): WantedPod[];
  reportAgain(uid: string): void;
  /** False only when nothing of the pod runs here. */
  mayRun(uid: string): boolean;
  /** Ends the pod's running containers that have a persistent volume. They start again as its restart policy says. */
  restartContainers(uid: string, cause: string): void;
  /** Lets pods start. Until then they are only adopted, as it is not yet known which are still wanted. */
  release(): void;
  /** Stops every pod so that the next agent runs it again, and starts no more. */
  suspendAll(): Promise<void>;
  /** Once the node's signal has aborted, resolves when no more will be written to its folder. */
  settled(): Promise<void>;
}

/** For a pod folder that an agent died while making or removing. A failure must not keep the node from starting. */
async function removeOrphanedFolder(node: NodeContext, uid: string, folder: string): Promise<void> {
  try {
    for (const runtime of node.runtimes.values()) await runtime.removePod({ namespace: '', name: '', uid, folder });
    await removeWritten(node, folder);
  } catch (err) {
    node.log.warn({ err, folder }, "a deleted pod's folder not removed");
  }
}

const specOf = ({ state }: PodWorker): PodSpec => state.pod.spec;

async function loadAll(node: NodeContext): Promise<PodState[]> {
  const pods = join(node.folder, 'pods');
  await mkdir(pods, { recursive: true, mode: 0o700 });
  const states = await Promise.all(
    (await namesIn(pods)).map(async (uid) => {
      const state = await loadPodState(join(pods, uid));
      if (state === undefined) await removeOrphanedFolder(node, uid, join(pods, uid));
      return state;
    }),
  );
  return states.filter((state) => state !== undefined);
}

/** Takes over the pods that an earlier agent left in the node's folder. */
export async function openPodSet(node: NodeContext): Promise<PodSet> {
  const workers = new Map<string, PodWorker>();
  /** The pods that count against the node's capacity. */
  const admitted = new WeakSet<PodState>();
  /** The pods that are no longer listed, and are being removed. */
  const removals = new Map<PodWorker, Promise<void>>();
  const listed = { static: new Map<string, ListedPod>(), cluster: new Map<string, ListedPod>() };
  const released = createDeferred();
  let suspended = false;

  async function admit(state: PodState): Promise<PodFailure | undefined> {
    await released.promise;
    while (!admitted.has(state)) {
      const { metadata, spec } = state.pod;
      const others = [...workers.values()].filter((other) => admitted.has(other.state) && !other.isDone());
      const refusal = (beside: PodWorker[]) => refusalOf(spec, beside.map(specOf), node.allocatable);
      const leaving = others.filter((other) => other.isStopping());
      const lasting = refusal(others.filter((other) => !other.isStopping()));
      if (lasting) return lasting;
      // The cluster forgets a force-deleted pod at once, while it still holds its name and its resources here.
      const namesake = leaving.some((other) => keyOf(other.state.pod.metadata) === keyOf(metadata));
      if (namesake || refusal(others)) await Promise.race(leaving.map(({ done }) => done));
      else admitted.add(state);
    }
    return undefined;
  }

  function add(state: PodState): PodWorker {
    if (state.ports) admitted.add(state);
    const worker = startPodWorker(node, state, () => admit(state));
    workers.set(state.pod.metadata.uid, worker);
    return worker;
  }

  async function remove(worker: PodWorker): Promise<void> {
    const { uid } = worker.state.pod.metadata;
    await worker.remove();
    workers.delete(uid);
    removals.delete(worker);
    // A static pod's uid follows its content, so one that was taken away may be back already.
    const again = listed.static.get(uid) ?? listed.cluster.get(uid);
    if (again) reconcile(again);
  }

  function reconcile(pod: ListedPod): void {
    const { namespace, name, uid, deletionTimestamp } = pod.metadata;
    const worker = workers.get(uid);
    if (suspended || node.signal.aborted || (worker && removals.has(worker))) return;
    if (worker) {
      worker.update(pod);
      if (pod.ended) worker.stop();
    } else if (deletionTimestamp) node.report(create(PodReportSchema, { namespace, name, uid, stopped: true }));
    else if (!pod.ended) add(newPodState(pod));
  }

  const loaded = await loadAll(node);
  const uids = new Set(loaded.map(({ pod }) => pod.metadata.uid));
  await node.network?.retain(uids).catch((err) => node.log.warn({ err }, "deleted pods' addresses not released"));
  for (const state of loaded) add(state);
  node.network?.onChange(() => {
    for (const worker of workers.values()) worker.networkChanged();
  });
  const current = (): PodWorker[] => [...workers.values()].filter((worker) => !removals.has(worker));
  const settled = async (): Promise<void> => {
    await Promise.all([...[...workers.values()].map(({ done }) => done), ...removals.values()]);
  };

  /** Like `settled`, but gives up on containers whose engine stays away. The next agent stops those. */
  async function settledOrOutOfReach(): Promise<void> {
    const engine = node.runtimes.get('container');
    const hasImage = (worker: PodWorker): boolean => containersOf(specOf(worker)).some(({ image }) => image);
    if (!engine?.untilAway || ![...workers.values()].some(hasImage)) return settled();
    const waiting = createScope(node.signal);
    const isAway = await Promise.race([settled().then(() => false), engine.untilAway(waiting.signal).then(() => true)]);
    waiting.abort();
    if (!isAway) return;
    node.log.warn('the container engine does not answer, so any containers that it still runs are not stopped');
    await Promise.all([...workers.values()].filter((worker) => !hasImage(worker)).map(({ done }) => done));
  }

  return {
    replace(origin, pods) {
      listed[origin] = new Map(pods.map((pod) => [pod.metadata.uid, pod]));
      for (const worker of current()) {
        const { isStatic, metadata } = worker.state.pod;
        if (isStatic === (origin === 'static') && !listed[origin].has(metadata.uid))
          removals.set(worker, remove(worker));
      }
      for (const pod of pods) reconcile(pod);
    },
    staticPods: () => current().flatMap(({ state: { pod } }) => (pod.isStatic ? pod : [])),
    reportAgain: (uid) => workers.get(uid)?.reportAgain(),
    mayRun: (uid) => node.signal.aborted || (workers.get(uid)?.mayRun() ?? false),
    restartContainers: (uid, cause) => workers.get(uid)?.restartContainers(cause),
    runsOf: (uid) => (workers.has(uid) ? workers.get(uid)?.runMarks() : []),
    killRuns: (uid) => workers.get(uid)?.killRuns(),
    release: () => released.resolve(),
    suspendAll() {
      suspended = true;
      for (const worker of workers.values()) worker.suspend();
      return settledOrOutOfReach();
    },
    settled,
    find: (namespace, name) =>
      current()
        .find(({ state: { pod } }) => pod.metadata.namespace === namespace && pod.metadata.name === name)
        ?.lookUp(),
    list: () => current().map((worker) => worker.lookUp()),
  };
}
