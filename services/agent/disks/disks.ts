import { join } from 'node:path';
import { create, equals } from '@bufbuild/protobuf';
import { type DataReport, DataReportSchema, type PodSnapshot } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import type { Volume } from '../../../gen/berth/v1/pod_pb.ts';
import { type DataState, DataStateSchema, type NodeDisks } from '../../../gen/berth/v1/volume_pb.ts';
import { backoffMs, createScope, settlesWithin, sleep } from '../../../libs/basics/async/wait.ts';
import { hasCode, messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { codeOf } from '../../../libs/basics/errors/failure.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { findVolume } from '../../../libs/model/volumes/claims.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import { createBackups } from './backups/backups.ts';
import { reconcileSnapshot } from './capture/snapshots.ts';
import type { DiskContext, WantedVolumes } from './context.ts';
import { openCopies } from './copies/copies.ts';
import { discover } from './discovery.ts';
import { checkWritable } from './drivers/file-system.ts';
import { openLeases } from './lease/leases.ts';
import type { PodRuns, VolumeLeases } from './lease/volume-leases.ts';
import { createOutgoing, type OutgoingTransfers } from './moves/outgoing.ts';
import { reconcileVolume } from './reconcile.ts';
import { takesWrites } from './repair.ts';
import { openReplicas, type Replicas } from './replicas/replicas.ts';
import type { DiskSettings } from './settings.ts';
import { rsyncProblem } from './transfer/files/rsync.ts';
import { openPeers } from './transfer/network/peers.ts';

const RETRY = { firstMs: 200, maxMs: 10_000 };
const WORKERS = 16;
const PROBE_PERIOD_MS = 3_000;
/** A failed file system is repaired once the store shows the fault, or after this many reports of it. */
const REPORTS_BEFORE_REPAIR = 4;
const NO_SNAPSHOT_YET: WantedVolumes = { volumes: new Map(), snapshots: new Map(), peers: new Map() };
/** After this wait for a busy volume, the pod's status says why it waits, and the pod can be deleted. */
const BUSY_WAIT_MS = 10_000;
const CLOSE_WAIT_MS = 2_000;

interface DiskOptions {
  readonly name: string;
  readonly address: string;
  readonly folder: string;
  readonly api: Channel;
  readonly log: Logger;
  readonly settings: DiskSettings & { readonly volumeRefresh: number; readonly podCgroup?: string };
  report(kind: 'volumes' | 'volumeSnapshots', report: DataReport): void;
  /** Whether anything of a pod may be running. */
  mayRun(podUid: string): boolean;
  restartContainers(podUid: string, cause: string): void;
  readonly pods: PodRuns;
}

export interface AcquiredVolume {
  readonly path: string;
  readonly block: boolean;
  readonly readOnly: boolean;
}

/** A node's persistent volumes and snapshots. */
export interface Disks {
  readonly context: DiskContext;
  readonly outgoing: OutgoingTransfers;
  readonly replicas: Replicas;
  /** For the node's offers. */
  inventory(): NodeDisks;
  rediscover(): Promise<void>;
  follow(snapshot: Pick<PodSnapshot, 'volumes' | 'volumeSnapshots'> & Partial<Pick<PodSnapshot, 'peers'>>): void;
  /** Gives a pod one of its volumes, or fails with the reason why it has to wait. */
  acquire(pod: ObjectMeta, volume: Volume): Promise<AcquiredVolume>;
  /** Leaves everything mounted. */
  close(): Promise<void>;
}

export async function openDisks({ name: node, folder, api, log, settings, ...options }: DiskOptions): Promise<Disks> {
  let wanted = NO_SNAPSHOT_YET;
  const isForgotten = (id: string): boolean => wanted !== NO_SNAPSHOT_YET && !wanted.volumes.has(id);
  const copies = await openCopies({ node, nodeFolder: folder, settings, log, isForgotten });
  const { records } = copies;
  const scope = createScope();
  const states = new Map<string, DataState>();
  const failures = new Map<string, number>();
  /** Volumes that did not grow while a pod used them, and may once it has ended. */
  const awaitingIdle = new Set<string>();
  const queue = createTaskQueue({ workers: WORKERS, log, handle: (id) => copies.withLock(id, () => reconcile(id)) });
  const outgoing = createOutgoing(() => context);
  const peers = await openPeers({
    node,
    api,
    log,
    folder,
    wanted: () => wanted,
    address: options.address,
    port: settings.transferPort,
    signal: scope.signal,
    holds: (id) => records.get(id) !== undefined,
    serve: outgoing.serve,
  });
  let hasRsync = false;
  const context: DiskContext = {
    node,
    log,
    copies,
    peers,
    backups: createBackups(() => context, api, folder),
    get leases() {
      return leases;
    },
    signal: scope.signal,
    wanted: () => wanted,
    usersOf: (id) => records.get(id)?.users.filter(options.mayRun) ?? [],
    restartUsers(id, cause) {
      for (const pod of context.usersOf(id)) options.restartContainers(pod, cause);
    },
    async rsyncProblem() {
      const problem = hasRsync ? '' : await rsyncProblem();
      hasRsync = problem === '';
      return problem;
    },
    revisit: queue.add,
  };
  const { podCgroup } = settings;
  const leases: VolumeLeases = await openLeases(context, { folder, api, podCgroup, pods: options.pods });
  const replicas = await openReplicas(context, join(folder, 'disks'), settings);
  let inventory = await discover(context);

  function stateAfter(id: string, error: unknown): DataState {
    const count = (failures.get(id) ?? 0) + 1;
    failures.set(id, count);
    queue.addAfter(id, backoffMs(count, RETRY));
    if (count === 1) log[codeOf(error) === 'Internal' ? 'error' : 'warn']({ err: error, id }, 'volume not ready');
    const state = hasCode(error, 'NotFound') ? 'Missing' : 'Failed';
    return create(DataStateSchema, { state, message: messageOf(error) });
  }

  async function reconcile(id: string): Promise<void> {
    awaitingIdle.delete(id);
    const isInUse = context.usersOf(id).length > 0;
    const [volume, snapshot] = [wanted.volumes.get(id), wanted.snapshots.get(id)];
    const object = volume?.spec?.allocation?.node === node ? volume : snapshot;
    if (object === undefined) {
      states.delete(id);
      await replicas.reconcileOther(id).then(
        () => failures.delete(id),
        (error) => stateAfter(id, error),
      );
      // Data that the PodSnapshot leaves out is kept. Only the record of a wiped copy is dropped.
      if (volume === undefined && records.get(id)?.stage === 'wiped') await records.forget(id);
      return;
    }
    if (!(await leases.resume(id))) return;
    const isVolume = object.$typeName === 'berth.v1.PersistentVolume';
    const mayRepair = volume?.status?.data?.state === 'Failed' || (failures.get(id) ?? 0) >= REPORTS_BEFORE_REPAIR;
    const work = isVolume
      ? replicas.preparePrimary(object).then(() => reconcileVolume(context, object, mayRepair))
      : reconcileSnapshot(context, object);
    const data = await work.catch((error) => stateAfter(id, error));
    if (data.state === 'Ready' || data.state === 'Wiped') failures.delete(id);
    if (data.state === 'Ready') leases.noteAttached(id);
    if (data.state === 'Ready' && data.message && isInUse) awaitingIdle.add(id);
    states.set(id, data);
    const stored = volume?.status?.data;
    const isKnown = volume
      ? stored && equals(DataStateSchema, stored, data)
      : data.state === 'Ready' && snapshot?.status?.readyToUse;
    const report = { key: keyOf(metaOf(object)), uid: id, dataGeneration: volume?.spec?.dataGeneration, data };
    if (!isKnown) options.report(volume ? 'volumes' : 'volumeSnapshots', create(DataReportSchema, report));
  }

  async function acquire(pod: ObjectMeta, given: Volume): Promise<AcquiredVolume> {
    const find = () =>
      findVolume(pod, given, [...wanted.volumes.values()]) ?? refuse('it has not reached this node yet');
    const { uid } = metaOf(find());
    const reconciled = copies.withLock(uid, () => reconcile(uid));
    if (!(await settlesWithin(BUSY_WAIT_MS, reconciled))) refuse('it is being made, copied or grown');
    await reconciled;
    await leases.untilUsable(uid);
    return copies.withLock(uid, async () => {
      leases.checkUsable(uid);
      const { spec } = find();
      const { state, message, path } = states.get(uid) ?? refuse(`its data is on ${spec?.allocation?.node}`);
      if (state !== 'Ready') refuse(message);
      const readOnly = spec?.origin?.readOnly ?? false;
      const id = (readOnly && spec?.origin?.snapshot?.uid) || uid;
      const record = records.get(id) ?? refuse('its data is not here');
      if (record.move) refuse('it is being moved to another node');
      if (!record.users.includes(pod.uid)) await records.save({ ...record, users: [...context.usersOf(id), pod.uid] });
      return { path, block: record.block, readOnly };
    });
  }

  async function rediscover(): Promise<void> {
    inventory = await discover(context);
  }

  async function resyncPeriodically(): Promise<void> {
    while (true) {
      await sleep(settings.volumeRefresh, scope.signal);
      if (scope.signal.aborted) return;
      for (const id of [...states.keys(), ...replicas.volumes()]) queue.add(id);
      await rediscover();
    }
  }

  /** Finds a volume that has gone read-only, or is free to grow, sooner and more cheaply than the next resync would. */
  async function probePeriodically(): Promise<void> {
    const probing = new Set<string>();
    while (!scope.signal.aborted) {
      await sleep(PROBE_PERIOD_MS, scope.signal);
      for (const id of awaitingIdle) if (context.usersOf(id).length === 0) queue.add(id);
      for (const [id, data] of scope.signal.aborted ? [] : states) {
        if (data.state !== 'Ready' || probing.has(id) || !wanted.volumes.has(id) || !takesWrites(records.get(id)))
          continue;
        probing.add(id);
        // Under the lock, the volume is neither frozen nor being unmounted.
        const probe = copies.withLock(id, () => checkWritable(data));
        probe.catch(() => queue.add(id)).finally(() => probing.delete(id));
      }
    }
  }

  const running = Promise.all([queue.start(scope.signal), resyncPeriodically(), probePeriodically()]);
  return {
    context,
    outgoing,
    replicas,
    inventory: () => inventory,
    rediscover,
    acquire,
    follow({ volumes, volumeSnapshots, peers = {} }) {
      const versionsOf = ({ volumes, snapshots }: WantedVolumes): Map<string, string> =>
        new Map([...volumes, ...snapshots].map(([id, object]) => [id, metaOf(object).resourceVersion]));
      const before = versionsOf(wanted);
      wanted = {
        volumes: new Map(volumes.map((each) => [metaOf(each).uid, each])),
        snapshots: new Map(volumeSnapshots.map((each) => [metaOf(each).uid, each])),
        peers: new Map(Object.entries(peers)),
      };
      leases.follow();
      replicas.follow();
      const now = versionsOf(wanted);
      for (const [id, version] of now) if (before.get(id) !== version) queue.add(id);
      for (const id of [...before.keys(), ...records.all().map((each) => each.id)]) if (!now.has(id)) queue.add(id);
    },
    async close() {
      scope.abort();
      // A long wipe or copy is safe to cut short, and is done again.
      await settlesWithin(CLOSE_WAIT_MS, Promise.all([running, replicas.close()]));
    },
  };
}
