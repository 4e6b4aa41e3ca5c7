// Applies the roles in the PodSnapshot to this node's copies. Call each method with the volume's lock held.
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { hasCode, messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { copiesOf, copyOn } from '../../../../libs/model/volumes/copies.ts';
import { takeOverDiverged } from './diverged.ts';
import type { Replica } from './replica.ts';
import type { CopyReport } from './report.ts';
import { discard, keepReplica, promote, type RoleContext, release } from './roles.ts';

export interface RoleChanges {
  /** For a volume whose primary copy is elsewhere, or that is not listed: makes, grows, fences or wipes its replica. */
  reconcileOther(id: string): Promise<void>;
  /** Before a volume that is allocated on this node is reconciled: gives it the copy that has become its own. */
  preparePrimary(volume: PersistentVolume): Promise<void>;
  /** Stops a replica that is no longer listed. It needs no lock. */
  retire(replica: Replica): void;
  discarded(): CopyReport[];
}

interface RoleOptions {
  readonly replicas: Map<string, Replica>;
  wake(replica: Replica): void;
}

export function createRoleChanges(context: RoleContext, { replicas, wake }: RoleOptions): RoleChanges {
  const { node, copies, sources, wholeCopies, reportSoon } = context;
  /** By volume, replicas whose last work may not have ended. */
  const retired = new Map<string, Replica[]>();
  /** By their ids. */
  let discarded = new Map<string, CopyReport>();

  async function awaitRetired(uid: string): Promise<void> {
    const all = retired.get(uid) ?? [];
    retired.delete(uid);
    for (const { lock } of all) await lock(async () => {});
  }

  const discardedOn = ({ spec }: PersistentVolume) =>
    copiesOf(spec).filter(({ role, allocation }) => role === 'Discarded' && allocation?.node === node);

  async function wipeDiscarded(volume: PersistentVolume): Promise<void> {
    for (const copy of discardedOn(volume).filter(({ id }) => !discarded.get(id)?.wiped)) {
      const report = { volume: metaOf(volume).name, id: copy.id };
      try {
        await discard(context, volume, copy);
      } catch (error) {
        discarded.set(copy.id, { ...report, failed: true, problem: messageOf(error) });
        throw error;
      }
      discarded.set(copy.id, { ...report, wiped: true });
      reportSoon();
    }
  }

  /** With the replica's lock held too. No pass is under way, and none can commit while a fence stands. */
  async function open(replica: Replica): Promise<void> {
    const { volume, files, fence, signal } = replica;
    if (signal.aborted) return;
    const copy = copyOn(volume.spec, node, 'Replica') ?? refuse('it is no longer a replica');
    const record = await keepReplica(context, volume, copy);
    await files.settle(record);
    if (!replica.record) await copies.directories.replicaMarks.write(record);
    if (fence && fence !== replica.obeyedFence) await wholeCopies.flush();
    if (signal.aborted) return;
    if (!replica.isFound || fence !== replica.obeyedFence) reportSoon();
    if (!replica.record) replica.noteSuccess();
    Object.assign(replica, { record, isKnown: true, isFound: true, obeyedFence: fence });
    wake(replica);
  }

  async function keep(replica: Replica): Promise<void> {
    // The work under way finds out for itself if the files have gone.
    if (replica.record && replica.work) return;
    try {
      await replica.lock(() => open(replica));
    } catch (error) {
      const record = copies.records.get(replica.uid);
      // One that could not grow still has its whole copy.
      const isFound = record?.replica === replica.id && record.generation <= replica.generation;
      if (isFound) await replica.lock(() => replica.files.settle(record)).catch(() => {});
      Object.assign(replica, { record: undefined, isKnown: true, isFound });
      if (hasCode(error, 'Aborted')) replica.noteProblem(error);
      else replica.noteFault(error);
      throw error;
    }
  }

  return {
    async reconcileOther(id) {
      await awaitRetired(id);
      const volume = context.wanted().volumes.get(id);
      if (volume) await wipeDiscarded(volume);
      const replica = replicas.get(id);
      if (replica) await keep(replica);
      await sources.close(id);
    },
    async preparePrimary(volume) {
      const { spec, status } = volume;
      const [{ uid }, generation = 0] = [metaOf(volume), spec?.dataGeneration];
      if (spec?.divergedFrom) await takeOverDiverged(context, volume, awaitRetired);
      if (!spec?.replication) return;
      await awaitRetired(uid);
      const record = copies.records.get(uid);
      if (status?.phase === 'Wiping') return release(context, uid);
      if (record?.stage === 'replica') await promote(context, record, generation);
      if (!copyOn(spec, node, 'Clone')) await release(context, uid);
    },
    retire(replica) {
      replica.stop();
      replicas.delete(replica.uid);
      retired.set(replica.uid, [...(retired.get(replica.uid) ?? []), replica]);
    },
    discarded() {
      if (discarded.size === 0) return [];
      const listed = new Set([...context.wanted().volumes.values()].flatMap(discardedOn).map(({ id }) => id));
      discarded = new Map([...discarded].filter(([id]) => listed.has(id)));
      return [...discarded.values()];
    },
  };
}
