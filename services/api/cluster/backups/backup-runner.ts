import { randomUUID } from 'node:crypto';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { type Backup, BackupStatusSchema } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import { createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { isBackupOver } from '../../../../libs/model/volumes/backup-runs.ts';
import { subjects } from '../../../../libs/transport/bus/subjects.ts';
import { createElection } from '../../../../libs/transport/manager/election.ts';
import { createTaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Fence, Term } from '../../../../libs/transport/manager/term.ts';
import { electionFor, type ServiceContext } from '../../../../libs/transport/service/service.ts';
import type { Api } from '../../context.ts';
import type { BackupWriter } from './backup-file.ts';

/** One for all Backups of the control plane, since each reads the whole store. */
const LEASE = 'control-plane-backup';
const DELETION_CHECK_MS = 2_000;
/** A Backup that storage or the slug store has cut short this often fails. */
const INTERRUPTIONS_MAX = 3;
const MESSAGE_MAX_LENGTH = 4_096;

type Status = MessageInitShape<typeof BackupStatusSchema>;

/**
 * Carries out the Backups of the control plane that the controller names on the bus. Every replica hears of each, and
 * the holder of the lease does the work. If that replica ends, the next holder finds the Backup unfinished.
 */
export function startBackupRunner(term: Term, api: Api, context: ServiceContext, writeFile: BackupWriter): void {
  const { store, bus, log } = api;
  const election = createElection(electionFor(LEASE, store, context), randomUUID(), log);

  async function findUnfinished(key: string): Promise<Backup | undefined> {
    const backup = await store.getObject(kinds.Backup, key);
    return backup?.spec?.controlPlane && !isBackupOver(backup) ? backup : undefined;
  }

  /** Undefined once the Backup has been deleted. */
  async function latestOf(backup: Backup): Promise<Backup | undefined> {
    const latest = await findUnfinished(keyOf(metaOf(backup)));
    return latest?.metadata?.uid === metaOf(backup).uid ? latest : undefined;
  }

  async function setStatus(backup: Backup, status: Status, fence: Fence): Promise<void> {
    const latest = await latestOf(backup);
    const next = latest && { ...latest, status: create(BackupStatusSchema, status) };
    if (next) await store.write([putObject(next)], fence);
  }

  async function untilDeleted(backup: Backup, signal: AbortSignal): Promise<void> {
    do await sleep(DELETION_CHECK_MS, signal);
    while (!signal.aborted && (await latestOf(backup).catch(() => backup)));
  }

  async function outcomeOf(backup: Backup, signal: AbortSignal): Promise<Status> {
    const { sendControlPlane } = await import('./send.ts');
    for (let tries = 1; ; tries++) {
      try {
        return { phase: 'Succeeded', ...(await sendControlPlane(backup, { ...context, store, writeFile, signal })) };
      } catch (error) {
        if (!signal.aborted && hasCode(error, 'Unavailable') && tries < INTERRUPTIONS_MAX) continue;
        return { phase: 'Failed', message: messageOf(error).slice(0, MESSAGE_MAX_LENGTH) };
      }
    }
  }

  async function carryOut(key: string, fence: Fence, work: AbortController): Promise<void> {
    const backup = await findUnfinished(key);
    if (backup === undefined) return;
    void untilDeleted(backup, work.signal).then(() => work.abort());
    await setStatus(backup, { phase: 'Sending' }, fence);
    const outcome = await outcomeOf(backup, work.signal);
    if (!work.signal.aborted) await setStatus(backup, { ...outcome, completionTime: timestamp() }, fence);
  }

  const queue = createTaskQueue({
    log,
    async handle(key, signal) {
      const won = (await findUnfinished(key)) && (await election.win(signal));
      if (won === undefined) return;
      const work = createScope(signal);
      const held = election.hold(won, work.signal).finally(() => work.abort());
      try {
        await carryOut(key, { lease: LEASE, term: won }, work);
      } finally {
        work.abort();
        await held;
        await election.release(won);
      }
    },
  });
  term.addRunnable('control plane backups', queue);
  const unsubscribe = bus.subscribe(subjects.controlPlaneBackups, ({ data }) =>
    queue.add(Buffer.from(data).toString()),
  );
  term.signal.addEventListener('abort', unsubscribe);
}
