import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { createDeferred, createScope, sleep } from '../libs/basics/async/wait.ts';
import { messageOf } from '../libs/basics/errors/berth-error.ts';
import { kinds } from '../libs/model/resources/kinds.ts';
import { metaOf } from '../libs/model/resources/metadata.ts';
import { timeOf } from './checks/check.ts';
import { isSteady } from './checks/processes.ts';
import { startReplicatedWriter, strikeVolume } from './failovers.ts';
import { addEntries, contendForKeys, firstKeys } from './load/keys.ts';
import { apply, get, type Load, list } from './load/load.ts';
import { createManifests, type Manifests, WRITER_CLAIM, WRITER_POD } from './load/manifests.ts';
import { competeForCapacity, moveVolume, placeProbe, recordAllocations, sendCommands } from './load/workloads.ts';
import { createRandom } from './random.ts';
import { openRecorder, type Recorder } from './recorder.ts';
import { type Cluster, type ClusterOptions, NODES, startAll, startCluster, stateFolderOf } from './rig/cluster.ts';
import { inject, victimsOf } from './rig/faults.ts';
import { NODE_CAPACITY } from './rig/launch-specs.ts';
import { powerOffPoolNode } from './rig/volume-faults.ts';
import { becomesTrue, retryUntilAnswered, waitFor } from './rig/wait.ts';
import { describeFault, isOutage, type Round, type VolumeFault } from './schedule.ts';

/** A fault lasts at least this many leases, so that a successor has taken over when its victim returns. */
const FAULT_LEASES = 1.75;

export interface RunOptions extends Omit<ClusterOptions, 'onCrash' | 'hasPoolNodes'> {
  readonly seed: number;
  readonly rounds: readonly Round[];
  /** With none, the run has no replicated volume. */
  readonly volumeFaults: readonly VolumeFault[];
  readonly placementBoundMs: number;
  /** Ends the run early when it resolves. */
  until?(): Promise<void>;
}

interface Run extends RunOptions {
  readonly cluster: Cluster;
  readonly recorder: Recorder;
  readonly manifests: Manifests;
  readonly load: Load;
  /** Runs beside the faults. If it throws, the run is given up. */
  background(work: Promise<void>): void;
}

const logProgress = (text: string): void =>
  console.error(`${timeOf({ atMs: performance.now() }).padStart(9)}  ${text}`);

async function startLoad({ load, manifests, recorder, background }: Run): Promise<void> {
  const steady = manifests.steady(NODES.length);
  for (const object of [...firstKeys, ...steady, manifests.writer()])
    await retryUntilAnswered(load.clients, `${metaOf(object).name} to be stored`, (client) =>
      apply(client, object).then(() => true),
    );
  await waitFor('the first pods', () => {
    const steadyPods = [...recorder.running.values()].filter(isSteady);
    return steadyPods.length === steady.length * NODES.length && recorder.hasStarted(WRITER_POD);
  });
  for (const work of [contendForKeys, addEntries, competeForCapacity, sendCommands, moveVolume, recordAllocations])
    background(work(load, manifests));
}

/** Faults stay in force until a new pod has run in spite of them. After an outage, that is timed from the healing. */
async function runRound(run: Run, faults: Round, round: number): Promise<void> {
  const { cluster, recorder, placementBoundMs } = run;
  await waitFor('every role to have a leader', () => faults.every((fault) => victimsOf(fault, cluster)));
  const injections = faults.map((fault) => ({ fault, victims: victimsOf(fault, cluster) ?? [] }));
  const affected = injections.flatMap(({ fault, victims }) =>
    fault.kind === 'step-clock' || isOutage(fault) ? [] : victims,
  );
  const sparedNodes = NODES.filter((node) => !affected.some(({ host }) => host.name === node));
  const description = faults.map(describeFault).join(', ');
  const pod = `probe-${round}`;
  logProgress(`round ${round} of ${run.rounds.length}: ${description}`);

  async function place(): Promise<void> {
    recorder.record({ type: 'placement-wanted', pod, after: description });
    run.background(placeProbe(run.load, run.manifests, pod, sparedNodes));
    await becomesTrue(() => recorder.hasStarted(pod), placementBoundMs);
  }

  const heals = await Promise.all(
    injections.map(({ fault, victims }) => {
      recorder.record({ type: 'fault', round, fault, members: victims.map(({ name }) => name) });
      return inject(fault, victims, run);
    }),
  );
  const hasOutage = faults.some(isOutage);
  await Promise.all([sleep(FAULT_LEASES * run.leaseMs), hasOutage || place()]);
  await Promise.all(heals.map((heal) => heal()));
  recorder.record({ type: 'healed', round });
  await startAll(cluster.members);
  if (hasOutage) await place();
  await waitFor(`${pod} to run`, () => recorder.hasStarted(pod));
}

/** Restarts `storage`, so that it knows only what is in etcd, and records the final state. */
async function recordFinalState({ cluster, recorder, load }: Run): Promise<void> {
  const storage = cluster.withRole('storage');
  await Promise.all(storage.map((member) => member.kill()));
  await startAll(storage);
  const configMaps = await retryUntilAnswered(load.clients, 'the store to be read', (client) =>
    client.list(kinds.ConfigMap),
  );
  const volumePath = await retryUntilAnswered(load.clients, 'the last move to end', async (client) => {
    if ((await list(client, kinds.VolumeMove)).some(({ status }) => !status?.completionTime)) return undefined;
    const { spec } = await get(client, kinds.PersistentVolumeClaim, WRITER_CLAIM);
    return (await get(client, kinds.PersistentVolume, spec?.volumeName ?? '')).status?.data?.path;
  });
  recorder.recordLast(() => ({
    type: 'ended',
    entries: configMaps.map((configMap) => metaOf(configMap).name),
    records: readFileSync(join(volumePath, 'records'), 'utf8').split('\n').filter(Boolean).map(Number),
    livePids: [...recorder.running.keys()].filter((pid) => existsSync(`/proc/${pid}`)),
  }));
}

/** Loop devices belong to the machine, and a pool's file takes hundreds of mebibytes. */
async function removePools(cluster: Cluster | undefined, folder: string): Promise<void> {
  for (const agent of cluster?.poolAgents ?? []) {
    await powerOffPoolNode(agent, folder);
    rmSync(stateFolderOf(folder, agent.host.name), { recursive: true, force: true });
  }
}

/** Leaves a history in the run's folder, and most of the cluster running: that ends with the namespaces. */
export async function runChaos(options: RunOptions): Promise<void> {
  const { folder, seed, placementBoundMs, volumeFaults, until } = options;
  const recorder = openRecorder(folder);
  const loading = createScope();
  const tasks: Promise<void>[] = [];
  const failure = createDeferred<never>();
  const hasPoolNodes = volumeFaults.length > 0;
  let started: Cluster | undefined;

  async function runAll(): Promise<void> {
    logProgress('starting the cluster');
    const onCrash = (member: string, lastWords: string) => recorder.record({ type: 'crashed', member, lastWords });
    const cluster = await startCluster({ ...options, hasPoolNodes, onCrash });
    started = cluster;
    const run: Run = {
      ...options,
      cluster,
      recorder,
      manifests: createManifests(recorder.marksFile),
      load: { clients: cluster.clients, recorder, random: createRandom(seed, 'load'), signal: loading.signal },
      background: (work) => void tasks.push(work.catch(failure.reject)),
    };
    if (hasPoolNodes) await startReplicatedWriter(run);
    await startLoad(run);
    if (hasPoolNodes) run.background(strikeVolume(run, volumeFaults, logProgress));
    for (const [index, round] of options.rounds.entries()) await runRound(run, round, index + 1);
    await waitFor('the volume to move', () => recorder.hasMoved(WRITER_POD));
    loading.abort();
    await Promise.all(tasks);
    logProgress('reading what is left');
    await recordFinalState(run);
  }

  recorder.record({ type: 'began', seed, nodeRoom: NODE_CAPACITY, placementBoundMs });
  try {
    await Promise.race([runAll(), failure.promise, ...(until ? [until()] : [])]);
  } catch (error) {
    recorder.recordLast(() => ({ type: 'abandoned', reason: messageOf(error) }));
  }
  await removePools(started, folder);
}
