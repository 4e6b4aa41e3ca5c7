import { createHash } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import {
  BackupAccessService,
  type GetRestoreWorkResponse,
  GetRestoreWorkResponseSchema,
} from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { DataStateSchema, type PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { backoffMs } from '../../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { hasCode, messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { NOT_RESTORED } from '../../../../libs/model/volumes/backups.ts';
import { RepositoryError, summaryOf } from '../../../../libs/transport/restic/faults.ts';
import { type Channel, createClient } from '../../../../libs/transport/rpc/client.ts';
import type { Backups, DiskContext } from '../context.ts';
import { placeOfVolume } from '../copies/copies.ts';
import { freeBytesAt } from '../drivers/allocate.ts';
import type { Repositories } from './repositories.ts';
import { restoreBackup } from './restore.ts';
import { whileWanted } from './while-wanted.ts';

/** A try may download the whole backup before it fails. */
const RETRY = { firstMs: 30_000, maxMs: 3_600_000 };
const FREE_MIN_BYTES = 2 ** 30;

interface Failure {
  readonly message: string;
  readonly count: number;
  readonly retryAtMs: number;
  /** Of the credentials that were tried. Others are tried at once. */
  readonly digest: string;
}

const digestOf = (work: GetRestoreWorkResponse): string =>
  createHash('sha256').update(toBinary(GetRestoreWorkResponseSchema, work)).digest('hex');

/** The message is repeated on the claim and its pods, whose readers may have no right to see a policy's target. */
export function describeFailure({ spec }: PersistentVolume, error: unknown): string {
  if (!spec?.fromBackup?.policy) return messageOf(error);
  const pointer = `the agent's log on ${spec.allocation?.node} has the cause`;
  return error instanceof RepositoryError ? `${summaryOf(error)}; ${pointer}` : pointer;
}

export function createRestoreJobs(context: DiskContext, api: Channel, repositories: Repositories): Backups['fill'] {
  const { copies } = context;
  const client = createClient(BackupAccessService, api);
  const running = new Set<string>();
  const failures = new Map<string, Failure>();

  function isWanted(id: string): boolean {
    const { spec, status } = context.wanted().volumes.get(id) ?? {};
    return spec?.allocation?.node === context.node && status?.phase !== 'Wiping';
  }

  function restore(volume: PersistentVolume, work: GetRestoreWorkResponse): Promise<void> {
    const place = placeOfVolume(volume);
    let floor: { folder: string; bytes: number } | undefined;
    async function objection(): Promise<string | undefined> {
      if (!isWanted(place.id)) return 'it was deleted';
      // The sizes that a repository states are not to be trusted, and its cache and staged files are charged to nobody.
      const isFilling = floor && (await freeBytesAt(floor.folder)) < floor.bytes;
      return isFilling ? "it was filling the disk of its node's folder" : undefined;
    }
    // A restore that waits for its turn holds no lock, and so none of the workers that reconcile volumes.
    return whileWanted(context.signal, objection, (signal) =>
      repositories.use(work.repository, { kind: 'restore', signal }, (open) =>
        copies.withLock(place.id, async () => {
          if (!isWanted(place.id)) return;
          const bytes = Math.min(FREE_MIN_BYTES, (await freeBytesAt(open.scratch)) / 10);
          floor = { folder: open.scratch, bytes };
          const record = await copies.begin(place, volume.spec?.dataGeneration ?? 0);
          await restoreBackup(context, { ...open, record, work, signal });
          await copies.records.save({ ...record, stage: 'ready' });
        }),
      ),
    );
  }

  async function run(volume: PersistentVolume, work: GetRestoreWorkResponse): Promise<void> {
    const { uid } = metaOf(volume);
    running.add(uid);
    try {
      await restore(volume, work);
      failures.delete(uid);
    } catch (err) {
      context.log.warn({ err, volume: metaOf(volume).name }, 'backup not restored');
      const count = (failures.get(uid)?.count ?? 0) + 1;
      const retryAtMs = performance.now() + backoffMs(count, RETRY);
      failures.set(uid, { message: describeFailure(volume, err), count, retryAtMs, digest: digestOf(work) });
    }
    running.delete(uid);
    context.revisit(uid);
  }

  // A failure is thrown, so the volume is soon reconciled again, which is how a mended Secret is noticed.
  return async (volume) => {
    const { uid, name } = metaOf(volume);
    for (const id of failures.keys()) if (!isWanted(id)) failures.delete(id);
    const failure = failures.get(uid);
    if (!running.has(uid)) {
      const work = await client
        .getRestoreWork({ volume: name }, { signal: context.signal })
        .catch((error) =>
          refuse(
            `${hasCode(error, 'Unavailable', 'DeadlineExceeded') ? 'api does not answer' : NOT_RESTORED}: ${messageOf(error)}`,
          ),
        );
      if (failure?.digest !== digestOf(work)) failures.delete(uid);
      if (!failures.has(uid) || performance.now() >= (failure?.retryAtMs ?? 0)) void run(volume, work);
    }
    if (failure && failures.has(uid)) refuse(`${NOT_RESTORED}: ${failure.message}`);
    return create(DataStateSchema, { state: 'Preparing', message: 'it is being restored from a backup' });
  };
}
