// A build works through replicas' backlogs, under the node's cap. It takes each capture's changes as it goes. Taken at
// its end, those of a busy volume would be coarse, and make another backlog as long as the first.
import { PeerError, type PeerLink } from '../transfer/network/link.ts';
import type { Pacer } from '../transfer/pass.ts';
import type { FetchOptions } from './draft.ts';
import { CHECK_PERIOD_MS, type Member } from './passes.ts';
import { askForChanges, confirm } from './primary-link.ts';
import type { Replica, ReplicaContext } from './replica.ts';

/** If no other replica asks for captures, a build does, so that none has too many changes to list. */
const CAPTURE_PERIOD_MAX_MS = 30_000;
/** Changes wait for the pass that follows, and are then sent once, unless there are more spans than this. */
const WAITING_SPANS_MAX = 2 ** 18;

export const hasBacklog = ({ files }: Replica): boolean => !!files.draft?.backlog.length;

async function takeChanges(link: PeerLink, members: readonly Member[]): Promise<void> {
  const identities = members.map(({ replica }) => replica.identity());
  const { answers } = await askForChanges(link, identities, { isFresh: false });
  // This ends the hold that every answer comes with.
  await confirm(link, identities);
  for (const [index, { replica, record }] of members.entries()) {
    const changes = answers[index];
    if (changes === undefined || changes instanceof PeerError) throw changes;
    await replica.onDisk(() => replica.files.take(record, changes));
  }
}

/** Call it with the members' locks held. Those with no backlog only take changes. */
export async function runBuild(
  { rebuildBandwidth }: ReplicaContext,
  link: PeerLink,
  members: readonly Member[],
  { pace, signal }: { pace: Pacer; signal: AbortSignal },
): Promise<void> {
  const replicas = members.map(({ replica }) => replica);
  const identities = () => replicas.map((replica) => replica.identity());

  function fetchForAWhile(replica: Replica, list: 'pending' | 'backlog'): Promise<void> {
    const [isBulk, untilMs] = [list === 'backlog', performance.now() + CHECK_PERIOD_MS];
    const options: FetchOptions = {
      progress: () => replica.progress,
      bytesPerSecond: () => Math.min((isBulk && rebuildBandwidth) || Infinity, replica.cap?.bytesPerSecond ?? Infinity),
      pace: (bytes) => Promise.all([isBulk && pace(bytes, signal), replica.cap?.pace(bytes, signal)]),
      request: () => ({ replica: replica.identity(), isBulk }),
      shouldStop: () => performance.now() >= untilMs,
    };
    return replica.onDisk(async () => replica.files.draft?.fetch(list, link, options));
  }

  for (let takenAtMs = performance.now(); replicas.some(hasBacklog); ) {
    if (performance.now() - takenAtMs > CAPTURE_PERIOD_MAX_MS || !(await confirm(link, identities()))) {
      await takeChanges(link, members);
      takenAtMs = performance.now();
    }
    const crowded = replicas.find(({ files }) => (files.draft?.pending.length ?? 0) > WAITING_SPANS_MAX);
    const next = crowded ?? replicas.find(hasBacklog);
    if (next) await fetchForAWhile(next, crowded ? 'pending' : 'backlog');
  }
}
