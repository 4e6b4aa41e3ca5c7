import { join } from 'node:path';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { createDeferred, createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { copyOn } from '../../../../libs/model/volumes/copies.ts';
import type { DiskContext } from '../context.ts';
import type { DiskSettings } from '../settings.ts';
import { createPacer, type PassOptions } from '../transfer/pass.ts';
import { type Follower, startFollower } from './follower.ts';
import { PURPOSE } from './primary-link.ts';
import { Replica } from './replica.ts';
import { encodeReport } from './report.ts';
import { createRoleChanges, type RoleChanges } from './role-changes.ts';
import type { RoleContext } from './roles.ts';
import { savedLogsIn } from './saved-logs.ts';
import { scrubReplicas } from './scrubs.ts';
import { serveReplicas } from './serve.ts';
import { createSources } from './sources.ts';
import { openWholeCopies } from './whole-copies.ts';

/** An idle replica's age is saved this often. After a restart it counts from there, until its primary answers. */
const SAVE_PERIOD_MS = 60_000;

/** This node's part in replication: the replicas that it holds, and the primary copies that it serves. */
export interface Replicas extends Omit<RoleChanges, 'discarded' | 'retire'> {
  /** Call it as soon as the PodSnapshot has changed. */
  follow(): void;
  /** Resolves once the replica holds what its primary copy holds now. */
  catchUp(id: string, options: PassOptions): Promise<void>;
  /** Caps all that a replica is sent, for as long as this keeps being called. */
  cap(id: string, bytesPerSecond: number): void;
  /** An encoded ReplicationReport, for an offer. */
  report(): Uint8Array;
  /** Calls `listener` when something that the controller waits for has changed. */
  onChange(listener: () => void): void;
  /** The uids of the volumes that it has a replica of. */
  volumes(): Iterable<string>;
  /** Once the agent's signal has aborted: resolves when no file is open, and the ages are saved. */
  close(): Promise<void>;
}

/** Work on a replica has to begin again when any of this changes. */
function termsOf({ volume: { spec }, primary, generation, fence }: Replica, node: string): string {
  const bytes = copyOn(spec, node, 'Replica')?.allocation?.bytes;
  return [primary, generation, fence, spec?.replication?.group, bytes].join();
}

export async function openReplicas(disks: DiskContext, folder: string, settings: DiskSettings): Promise<Replicas> {
  const { node, log, signal } = disks;
  const { rebuildBandwidth, scrubInterval } = settings;
  const listeners: (() => void)[] = [];
  const wholeCopies = await openWholeCopies(join(folder, 'replicas.json'), log);
  const sources = createSources(disks, savedLogsIn(join(folder, 'changes')));
  const reportSoon = (): void => {
    for (const listener of listeners) listener();
  };
  const context: RoleContext = { ...disks, wholeCopies, sources, rebuildBandwidth, reportSoon };
  /** By volume. */
  const replicas = new Map<string, Replica>();
  const followers = new Map<string, Follower>();
  const wake = (replica: Replica): void => followers.get(replica.primary)?.wake();
  const { discarded, retire, ...roleChanges } = createRoleChanges(context, { replicas, wake });
  const [paceBuilds, paceBulk] = [createPacer(rebuildBandwidth, signal), createPacer(rebuildBandwidth, signal)];
  let upkeep: AbortController | undefined;
  disks.peers.handle(PURPOSE, (link, peer) => serveReplicas(disks, { sources, paceBulk }, link, peer));
  disks.leases.onChange(reportSoon);

  function hasten(replica: Replica): void {
    [replica.dueAtMs, replica.wasIdle] = [0, false];
    wake(replica);
  }

  function startUpkeep(): AbortController {
    const scope = createScope(signal);
    const options = { intervalMs: scrubInterval, signal: scope.signal, replicas: () => [...replicas.values()], hasten };
    if (scrubInterval > 0) void scrubReplicas(context, options);
    void (async () => {
      while (!scope.signal.aborted) await sleep(SAVE_PERIOD_MS, scope.signal).then(wholeCopies.flush);
    })();
    return scope;
  }

  function update(replica: Replica, volume: PersistentVolume): void {
    const terms = termsOf(replica, node);
    replica.volume = volume;
    if (termsOf(replica, node) !== terms) replica.interrupt();
  }

  function follow(): void {
    const { volumes } = disks.wanted();
    for (const [uid, replica] of replicas) {
      const volume = volumes.get(uid);
      if (volume && copyOn(volume.spec, node, 'Replica')?.id === replica.id) update(replica, volume);
      else retire(replica);
    }
    for (const volume of volumes.values()) {
      const [copy, { uid }] = [copyOn(volume.spec, node, 'Replica'), metaOf(volume)];
      if (copy && !replicas.has(uid)) replicas.set(uid, new Replica(context, volume, copy));
    }
    const primaries = new Set([...replicas.values()].map(({ primary }) => primary));
    for (const [primary, follower] of followers) {
      if (primaries.delete(primary)) follower.wake();
      else if (followers.delete(primary)) follower.close();
    }
    for (const primary of primaries) {
      const ofPrimary = (): Replica[] => [...replicas.values()].filter((each) => each.primary === primary);
      followers.set(primary, startFollower(context, { primary, replicas: ofPrimary, paceBuilds }));
    }
    if (replicas.size === 0) upkeep?.abort();
    else if (upkeep?.signal.aborted ?? true) upkeep = startUpkeep();
  }

  return {
    ...roleChanges,
    follow,
    async catchUp(id, { sealedBy = '', progress, signal: until }) {
      const replica = replicas.get(id);
      if (!replica || replica.fence) throw new BerthError('Aborted', `${node} has no replica of it that may change`);
      if (replica.failed) throw new BerthError('FailedPrecondition', replica.problem);
      const demand = { ...createDeferred(), sealedBy };
      const cancel = (): void => demand.reject(new BerthError('Cancelled', 'the pass was stopped'));
      until.addEventListener('abort', cancel);
      replica.demand = demand;
      replica.showProgressIn(progress);
      wake(replica);
      await demand.promise.finally(() => {
        if (replica.demand === demand) replica.demand = undefined;
      });
    },
    cap: (id, bytesPerSecond) => replicas.get(id)?.capAt(bytesPerSecond),
    report: () => encodeReport(context, replicas.values(), discarded()),
    onChange: (listener) => void listeners.push(listener),
    volumes: () => replicas.keys(),
    async close() {
      await Promise.all([sources.closeAll(), ...[...replicas.values()].map(({ lock }) => lock(async () => {}))]);
      await wholeCopies.flush();
    },
  };
}
