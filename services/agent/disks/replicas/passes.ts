// A pass brings a group's replicas to one capture, and switches them to it together.
import { randomUUID } from 'node:crypto';
import type { CopyRecord } from '../copies/records.ts';
import { PeerError, type PeerLink } from '../transfer/network/link.ts';
import type { OpenLink } from '../transfer/network/peers.ts';
import { ageOf } from './clock.ts';
import type { CapturedChanges, FetchOptions } from './draft.ts';
import { askForChanges, confirm } from './primary-link.ts';
import type { Demand, Replica, ReplicaContext } from './replica.ts';
import { HOLD_MAX_MS } from './sources.ts';
import type { WholeCopy } from './whole-copies.ts';

/** How often a long pass or a build asks whether there is a newer capture. */
export const CHECK_PERIOD_MS = 2_000;

export interface Member {
  readonly replica: Replica;
  readonly record: CopyRecord;
  /** As it was before the capture was asked for. */
  readonly demand: Demand | undefined;
}

type Served = Member & { readonly changes: CapturedChanges };

const identityOf = ({ replica, demand }: Member) => replica.identity(demand?.sealedBy);

/** Whether the replicas are whole, of their primary's generation, and at one instant. */
export function areLevel(replicas: readonly Replica[]): boolean {
  const capture = replicas[0]?.files.whole?.capture;
  return replicas.every(({ files: { whole, draft, isSettled }, generation }) => {
    const isCurrent = whole?.generation === generation && whole.capture === capture;
    return isCurrent && isSettled && !draft && whole.scrub.damaged.length === 0;
  });
}

/** Records that a replica holds what its primary copy held at `atMs`, and sets when it next asks. */
export function noteCurrent({ wholeCopies }: ReplicaContext, replica: Replica, atMs: number): void {
  wholeCopies.amend(replica.uid, { dataAtMs: atMs });
  replica.noteSuccess();
  replica.dueAtMs = performance.now() + Math.max(replica.intervalMs / 10, replica.intervalMs - ageOf(atMs));
}

/**
 * Fetches each draft's changes. False if the primary has made another capture meanwhile. A long pass ends as soon as it
 * finds that out, so that the next takes the new changes while the primary's log still has them exactly.
 */
async function fetchChanges(link: PeerLink, served: readonly Served[], signal: AbortSignal): Promise<boolean> {
  const leftBytes = (): number => served.reduce((sum, { replica }) => sum + (replica.files.draft?.leftBytes ?? 0), 0);
  const [startMs, totalBytes] = [performance.now(), leftBytes()];
  const earlier = Math.max(...served.map(({ replica }) => replica.overtakenAtMsPerByte ?? 0));
  const msPerByte = (): number =>
    leftBytes() < totalBytes ? (performance.now() - startMs) / (totalBytes - leftBytes()) : earlier;
  // A replica that was too slow for one capture asks for the next to wait.
  const holdMs = (): number => (earlier > 0 ? leftBytes() * msPerByte() : 0);
  const identities = () => served.map((each) => ({ ...identityOf(each), since: each.changes.version }));
  let [isOvertaken, checkedAtMs] = [false, startMs];

  async function shouldStop(): Promise<boolean> {
    // A confirmation would end the hold.
    const isHolding = earlier > 0 && holdMs() <= HOLD_MAX_MS;
    if (isHolding || performance.now() - checkedAtMs < CHECK_PERIOD_MS) return false;
    [isOvertaken, checkedAtMs] = [!(await confirm(link, identities())), performance.now()];
    return isOvertaken;
  }

  // The files are synced only after the confirmation, so that the primary's clone is not needed meanwhile.
  async function fetchFrom(index: number): Promise<void> {
    const member = served[index];
    if (!member || isOvertaken) {
      isOvertaken ||= !(await confirm(link, identities()));
      for (const { replica } of served) replica.overtakenAtMsPerByte = isOvertaken ? msPerByte() : undefined;
      return;
    }
    const { replica } = member;
    const { draft } = replica.files;
    if (!draft) return fetchFrom(index + 1);
    const options: FetchOptions = {
      progress: () => replica.progress,
      bytesPerSecond: () => replica.cap?.bytesPerSecond ?? 0,
      pace: async (bytes) => replica.cap?.pace(bytes, signal),
      request: () => ({ replica: identityOf(member), holdMs: holdMs() }),
      shouldStop,
    };
    await replica.onDisk(() => draft.fetch('pending', link, options, () => fetchFrom(index + 1)));
  }
  await fetchFrom(0);
  return !isOvertaken;
}

async function switchAll(context: ReplicaContext, served: readonly Served[], atMs: number, signal: AbortSignal) {
  const capture = randomUUID();
  const next = new Map<string, WholeCopy>();
  let isNews = false;
  for (const { replica, record, changes } of served) {
    const { files, id, generation } = replica;
    const { draft, whole } = files;
    const inodes = await replica.onDisk(() => files.settle(record));
    if (files.draft !== draft) throw new PeerError('Aborted', 'its clone was replaced');
    const { version, bytes, volumeBytes } = changes;
    const scrub = { sinceMs: Date.now(), offset: 0, foundBytes: 0, ...whole?.scrub, damaged: [] };
    const inode = draft ? inodes.clone : inodes.image;
    next.set(replica.uid, { id, inode, version, generation, bytes, volumeBytes, capture, dataAtMs: atMs, scrub });
    isNews ||= whole?.generation !== generation;
  }
  // A fence or a change of role aborts the signal as the PodSnapshot is applied. No commit begins after that.
  signal.throwIfAborted();
  for (const { replica } of served) replica.files.beginSwitch();
  const committing = context.wholeCopies.commit(next);
  const settling = served.map(({ replica, record }) =>
    replica.onDisk(() => committing.then(() => replica.files.settle(record))),
  );
  await Promise.allSettled(settling);
  await Promise.all(settling);
  if (isNews) context.reportSoon();
}

/**
 * Call it with the members' locks held. Those that are whole switch together or not at all. One that is not whole
 * joins them once it has no backlog.
 */
export async function runPass(
  context: ReplicaContext,
  { link, isRelayed }: OpenLink,
  members: readonly Member[],
  signal: AbortSignal,
): Promise<void> {
  for (const { replica, record } of members) await replica.onDisk(() => replica.files.settle(record));
  const isFresh = members.some(({ demand }) => demand);
  const { answers, atMs } = await askForChanges(link, members.map(identityOf), { isFresh });
  const served: Served[] = [];
  let isBlocked = false;
  for (const [index, member] of members.entries()) {
    const { replica, record } = member;
    const { files, progress } = replica;
    const changes = answers[index];
    if (changes === undefined || changes instanceof PeerError) {
      if (files.whole) throw changes;
      replica.noteProblem(changes);
      continue;
    }
    await replica.onDisk(() => files.take(record, changes));
    Object.assign(progress, { relayed: isRelayed, totalBytes: progress.checkedBytes + (files.draft?.leftBytes ?? 0) });
    if (!replica.failed) replica.problem = '';
    if (!files.draft?.backlog.length) served.push({ ...member, changes });
    else isBlocked ||= files.whole !== undefined;
  }
  if (isBlocked || served.length === 0) return;

  const replicas = served.map(({ replica }) => replica);
  const isIdle = replicas.every(({ files }) => !files.draft);
  const isSame = ({ replica: { files }, changes }: Served): boolean =>
    files.whole?.version === changes.version && files.whole.volumeBytes === changes.volumeBytes;
  const isConfirmed = await fetchChanges(link, served, signal);
  for (const replica of replicas) replica.wasIdle = isIdle;
  if (!isConfirmed) return;
  link.stream.destroy();
  if (!areLevel(replicas) || !served.every(isSame)) await switchAll(context, served, atMs, signal);
  for (const { replica, demand } of served) {
    noteCurrent(context, replica, atMs);
    demand?.resolve();
    if (replica.demand === demand) replica.demand = undefined;
  }
}
