import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { backoffMs, createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { PeerError, type PeerLink } from '../transfer/network/link.ts';
import type { Pacer } from '../transfer/pass.ts';
import { hasBacklog, runBuild } from './builds.ts';
import { withLocks } from './locks.ts';
import { areLevel, type Member, noteCurrent, runPass } from './passes.ts';
import { poll, withLink } from './primary-link.ts';
import type { Replica, ReplicaContext } from './replica.ts';

/** For each primary's node. Builds have their own places, so that they hold up no replica that is following. */
const PASSES_MAX = 4;
const BUILDS_MAX = 2;
const REPLICAS_A_POLL = 2_000;
const RECONNECT = { firstMs: 100, maxMs: 1_000 };

/** Keeps this node's replicas up with the primary copies on one other node. */
export interface Follower {
  /** Has it look again at what is due. */
  wake(): void;
  close(): void;
}

interface FollowerOptions {
  readonly primary: string;
  replicas(): Replica[];
  readonly paceBuilds: Pacer;
}

interface Turn {
  readonly members: Replica[];
  /** On `performance.now`. */
  readonly dueAtMs: number;
  /** A poll may show that it needs no pass. */
  readonly isIdle: boolean;
}

/** The replicas of a group that can take part in its next pass. Undefined while one that is whole cannot. */
function turnOf(group: readonly Replica[]): Turn | undefined {
  const isFree = ({ record, work }: Replica): boolean => record !== undefined && work === undefined;
  const whole = group.filter(({ files }) => files.whole);
  if (group.some(({ fence, work }) => fence || work === 'pass') || !whole.every(isFree)) return undefined;
  const dueAtOf = ({ demand, failed, dueAtMs }: Replica): number => (demand && !failed ? 0 : dueAtMs);
  const free = group.filter(isFree);
  const afterFaultsMs = Math.max(0, ...whole.filter(({ failed }) => failed).map(dueAtOf));
  const dueAtMs = Math.max(afterFaultsMs, Math.min(...free.map(dueAtOf)));
  const members = free.filter((each) => each.files.whole || dueAtOf(each) <= Math.max(dueAtMs, performance.now()));
  const isIdle = members.every(({ wasIdle, demand }) => wasIdle && !demand) && areLevel(members);
  return members.length === 0 ? undefined : { members, dueAtMs, isIdle };
}

const membersOf = (group: readonly Replica[]): Member[] =>
  group.flatMap((replica) => (replica.record ? [{ replica, record: replica.record, demand: replica.demand }] : []));

export function startFollower(context: ReplicaContext, { primary, replicas, paceBuilds }: FollowerOptions): Follower {
  const scope = createScope(context.signal);
  const wakeup = createWakeup();
  const [passes, builds] = [createLimiter(PASSES_MAX), createLimiter(BUILDS_MAX)];

  /** Runs work that ends as soon as any of its replicas is interrupted. */
  async function run(members: readonly Replica[], kind: Replica['work'], work: (signal: AbortSignal) => Promise<void>) {
    const ending = createScope(scope.signal);
    const end = (): void => ending.abort();
    for (const replica of members) replica.signal.addEventListener('abort', end, { signal: ending.signal });
    for (const replica of members) replica.work = kind;
    try {
      await work(ending.signal);
    } catch (err) {
      if (ending.signal.aborted) return;
      context.log[err instanceof PeerError ? 'debug' : 'error']({ err, primary }, 'replicas not brought up to date');
      for (const replica of members) replica.noteProblem(err);
    } finally {
      end();
      for (const replica of members) replica.work = undefined;
      wakeup.notify();
    }
  }

  function withFiles(members: readonly Replica[], signal: AbortSignal, work: Parameters<typeof withLink<void>>[2]) {
    signal.throwIfAborted();
    const locks = members.map(({ lock }) => lock);
    return withLink(context, { primary, signal }, (opened) =>
      withLocks(locks, () => (signal.aborted ? Promise.reject(signal.reason) : work(opened))),
    );
  }

  function build(group: readonly Replica[]): Promise<void> {
    return run(group, 'build', (signal) =>
      builds(() =>
        withFiles(group, signal, ({ link }) => runBuild(context, link, membersOf(group), { pace: paceBuilds, signal })),
      ),
    );
  }

  async function pass(group: readonly Replica[]): Promise<void> {
    let hasEnded = false;
    await run(group, 'pass', async (signal) => {
      const work = (): Promise<void> =>
        withFiles(group, signal, (opened) => runPass(context, opened, membersOf(group), signal));
      // A move's pod may be stopped and waiting.
      await (group.some(({ demand }) => demand) ? work() : passes(work));
      hasEnded = !signal.aborted;
    });
    const free = hasEnded ? group.filter(({ record, work }) => record && !work) : [];
    // Whole replicas wait for one another's backlogs, and must not fall behind the log meanwhile.
    const whole = free.filter(({ files }) => files.whole);
    const others = free.filter(({ files }) => !files.whole).map((replica) => [replica]);
    for (const members of [whole, ...others]) if (members.some(hasBacklog)) void build(members);
  }

  /** Idle groups that are nearly due go along, so that they come to share one poll. */
  async function pollIdle(link: PeerLink, groups: readonly Replica[][]): Promise<void> {
    const asked = groups.flat();
    const signals = new Map(asked.map((replica) => [replica, replica.signal]));
    const { answers, atMs } = await poll(
      link,
      asked.map((replica) => replica.identity()),
    );
    const answerOf = new Map(asked.map((replica, index) => [replica, answers[index]]));
    const isSame = (replica: Replica): boolean => {
      const answer = answerOf.get(replica);
      return !(answer instanceof PeerError) && !!answer?.isSame && !signals.get(replica)?.aborted;
    };
    for (const group of groups) {
      if (group.every(isSame) && areLevel(group)) for (const replica of group) noteCurrent(context, replica, atMs);
      else for (const replica of group) replica.wasIdle = false;
    }
  }

  function turns(): Turn[] {
    const groups = new Map<string, Replica[]>();
    for (const each of replicas())
      getOrAdd(groups, each.volume.spec?.replication?.group || each.uid, () => []).push(each);
    return [...groups.values()].flatMap((group) => turnOf(group) ?? []);
  }

  /** One link serves every poll, and shows that the primary's agent is alive. */
  async function follow(link: PeerLink): Promise<void> {
    link.stream.once('close', wakeup.notify);
    while (!link.stream.destroyed && !scope.signal.aborted) {
      const [all, nowMs] = [turns(), performance.now()];
      const due = all.filter(({ dueAtMs }) => dueAtMs <= nowMs);
      for (const { members, isIdle } of due) if (!isIdle) void pass(members);
      if (due.some(({ isIdle }) => isIdle)) {
        const isNear = ({ isIdle, dueAtMs, members }: Turn): boolean =>
          isIdle && dueAtMs - nowMs <= (members[0]?.intervalMs ?? 0) / 2;
        const groups = all.filter(isNear).map(({ members }) => members);
        for (const chunk of chunksOf(groups, REPLICAS_A_POLL, ({ length }) => length)) await pollIdle(link, chunk);
      } else {
        const later = all.map(({ dueAtMs }) => dueAtMs).filter((dueAtMs) => dueAtMs > nowMs);
        await wakeup.wait(scope.signal, Math.ceil(Math.min(...later) - nowMs));
      }
    }
  }

  async function stayConnected(): Promise<void> {
    for (let failures = 1; !scope.signal.aborted; failures++) {
      try {
        await withLink(context, { primary, signal: scope.signal }, ({ link }) => {
          failures = 1;
          return follow(link);
        });
      } catch (error) {
        const problem = new PeerError('Unavailable', `${primary} cannot be reached: ${messageOf(error)}`);
        for (const replica of replicas()) if (!replica.work) replica.noteProblem(problem);
      }
      await sleep(backoffMs(failures, RECONNECT), scope.signal);
    }
  }

  void stayConnected();
  return { wake: wakeup.notify, close: () => scope.abort() };
}
