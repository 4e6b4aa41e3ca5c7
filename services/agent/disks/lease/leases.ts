import { sleep } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { NEVER } from '../../../../libs/model/volumes/lease.ts';
import { needsLease } from '../../../../libs/model/volumes/replication.ts';
import type { Channel } from '../../../../libs/transport/rpc/client.ts';
import type { DiskContext } from '../context.ts';
import { bootClockMs } from '../replicas/clock.ts';
import { createEnforcer } from './enforcer.ts';
import { openLeaseRecords } from './lease-records.ts';
import { answerRenewals } from './peer-renewals.ts';
import { createRenewer } from './renewer.ts';
import type { PodRuns, VolumeLeases } from './volume-leases.ts';
import { type ArmedLease, openWatchdog } from './watchdog.ts';

/** How often things are looked at while pods are being killed, or a stopped volume waits to resume. */
const UNSETTLED_PERIOD_MS = 100;
const SETTLED_PERIOD_MS = 1_000;
const USABLE_WAIT = { tries: 80, periodMs: 50 };
const LAPSED = "its lease ran out, since neither the control plane nor its replicas' nodes renewed it";

interface LeaseOptions {
  readonly folder: string;
  readonly api: Channel;
  readonly podCgroup?: string;
  readonly pods: PodRuns;
}

export async function openLeases(context: DiskContext, options: LeaseOptions): Promise<VolumeLeases> {
  const { node, log, signal, copies, wanted, usersOf } = context;
  const { records } = copies;
  const saved = await openLeaseRecords(options.folder, log, signal);
  const wakeup = createWakeup();
  const listeners: (() => void)[] = [];
  const releasing = new Set<string>();
  /** Detached after a stop, and not yet mounted again. A container would be given a bare folder. */
  const detached = new Set<string>();
  const watchdog = openWatchdog(options.folder, options.podCgroup);
  /** Why each stopped volume was stopped. */
  const causes = new Map(watchdog.stoppedIds().map((id) => [id, LAPSED]));
  const isSuperseded = (id: string): boolean => saved.superseded.get(id) === (records.get(id)?.generation ?? NEVER);
  const renewer = createRenewer(context, {
    api: options.api,
    isSuperseded,
    onAnswer: wakeup.notify,
    onSuperseded: supersede,
    onReinstated: reinstate,
  });
  const enforcer = createEnforcer(context, {
    watchdog,
    pods: options.pods,
    deadlineMs: renewer.deadlineMs,
    onChange: wakeup.notify,
  });
  answerRenewals(context, saved);
  let isEnforcing = false;
  let announced = '';

  /** Undefined unless the PodSnapshot wants the volume's primary copy kept here. */
  function specOf(id: string) {
    const { spec, status } = wanted().volumes.get(id) ?? {};
    return spec?.allocation?.node === node && status?.phase !== 'Wiping' ? spec : undefined;
  }

  const concerned = (): string[] => [
    ...new Set([...renewer.ids(), ...watchdog.leases.keys(), ...saved.superseded.keys(), ...causes.keys()]),
  ];
  const volumesOf = (pod: string): string[] => concerned().filter((id) => records.get(id)?.users.includes(pod));
  const hasLease = (id: string, nowMs = bootClockMs()): boolean =>
    Math.max(renewer.deadlineMs(id), watchdog.leases.get(id)?.deadlineMs ?? NEVER) > nowMs;

  function supersede(id: string, generation: number): void {
    const record = records.get(id);
    // A move raises the generation too, but only after its source is sealed and has no pods.
    const hasMoved = record?.move !== undefined && !enforcer.hasRuns(id);
    if (record?.generation !== generation || hasMoved || isSuperseded(id)) return;
    log.warn({ volume: id, generation }, 'another copy of a volume has been promoted');
    saved.setSuperseded(id, generation);
  }

  function reinstate(id: string, generation: number): void {
    if (saved.superseded.get(id) !== generation) return;
    log.warn({ volume: id, generation }, 'a superseded copy is the primary one again');
    saved.setSuperseded(id, undefined);
  }

  /** Why its pods must be killed, whatever the lease. The saved PodSnapshot makes a fence outlast a restart. */
  function revocationOf(id: string): string | undefined {
    if (isSuperseded(id)) return 'a copy on another node has been promoted in place of this one';
    const fence = specOf(id)?.replication?.fence;
    return fence?.requested ? `it is being failed over to ${fence.node}` : undefined;
  }

  /** Why it may take no writes now. */
  function refusalOf(id: string): string | undefined {
    const [spec, revocation] = [specOf(id), revocationOf(id)];
    if (revocation) return revocation;
    if (!spec) return watchdog.leases.has(id) ? `its primary copy is no longer on ${node}` : undefined;
    if (!needsLease(spec)) return renewer.awaitsFirstAnswer(id) ? 'it may have failed over to another node' : undefined;
    if (hasLease(id)) return enforcer.problemOf(id) || undefined;
    const problem = renewer.problemOf(id);
    return `it is waiting for its lease${problem && ` (${problem})`}`;
  }

  function obstacleOf(id: string): string | undefined {
    if (!concerned().includes(id)) return undefined;
    const isAway = watchdog.isStopped(id) || enforcer.isStopping(id) || detached.has(id);
    return refusalOf(id) ?? (isAway ? 'it is being mounted anew' : undefined);
  }

  const isQuiet = (id: string): boolean => !enforcer.hasRuns(id) && !enforcer.isStopping(id);

  /** A lease that the PodSnapshot merely leaves out stays armed for as long as it has pods, and so runs out. */
  function isDisarmed({ id, generation }: ArmedLease): boolean {
    const spec = specOf(id);
    return spec?.dataGeneration === generation ? !needsLease(spec) : isQuiet(id);
  }

  function isGuarded(id: string): boolean {
    if (isSuperseded(id) || causes.has(id)) return false;
    return !needsLease(wanted().volumes.get(id)?.spec) || enforcer.problemOf(id) === '';
  }

  function stoppedFor(): string[] {
    const fenced = renewer.ids().flatMap((id) => {
      const fence = specOf(id)?.replication?.fence;
      return fence?.requested ? { id, fence: fence.id } : [];
    });
    const unfinished = fenced.filter(({ id }) => !isQuiet(id)).map(({ fence }) => fence);
    return [...new Set(fenced.map(({ fence }) => fence))].filter((fence) => !unfinished.includes(fence));
  }

  /** For a stopped copy that is no longer the primary one, and so is never resumed. */
  function releaseLeftover(id: string): void {
    if (releasing.has(id)) return;
    releasing.add(id);
    copies
      .withLock(id, async () => (specOf(id) || !isQuiet(id) ? undefined : enforcer.release(id)))
      .then(
        () => context.revisit(id),
        (err) => log.warn({ err, volume: id }, 'stopped volume not detached'),
      )
      .finally(() => setTimeout(() => releasing.delete(id), SETTLED_PERIOD_MS).unref());
  }

  /** Returns whether the volume's pods are still to be killed. */
  function enforce(id: string): boolean {
    const [record, spec, revocation] = [records.get(id), specOf(id), revocationOf(id)];
    if (saved.superseded.has(id) && !isSuperseded(id)) saved.setSuperseded(id, undefined);
    const isCurrent = record?.stage === 'ready' && record.generation === spec?.dataGeneration;
    if (isCurrent && needsLease(spec) && !watchdog.leases.has(id) && hasLease(id)) enforcer.arm(record);
    const isStopped = watchdog.isStopped(id);
    const hasLapsed = watchdog.leases.has(id) && !hasLease(id);
    const mustKill = Boolean(revocation || isStopped || hasLapsed) && enforcer.hasRuns(id);
    if ((isStopped || mustKill) && !causes.has(id)) {
      causes.set(id, revocation ?? LAPSED);
      log.warn({ volume: id, cause: causes.get(id) }, "a volume's writes are stopped");
    }
    if (mustKill && record) enforcer.stop(record);
    else if (!isStopped && !enforcer.isStopping(id)) causes.delete(id);
    else if (!spec) releaseLeftover(id);
    else if (isQuiet(id) && !refusalOf(id)) context.revisit(id);
    return mustKill;
  }

  /** Returns how long it may be until the next call. */
  function tick(): number {
    const untilRoundMs = renewer.renew();
    const ids = concerned();
    enforcer.update(isDisarmed);
    const isUnsettled = ids.filter(enforce).length > 0;
    const state = JSON.stringify([ids.filter(isGuarded), ids.filter(isSuperseded), stoppedFor()]);
    if (state !== announced) for (const listener of listeners) listener();
    announced = state;
    if (ids.length === 0) return Number.POSITIVE_INFINITY;
    return Math.min(untilRoundMs, isUnsettled ? UNSETTLED_PERIOD_MS : SETTLED_PERIOD_MS);
  }

  async function keepEnforcing(): Promise<void> {
    isEnforcing = true;
    while (!signal.aborted) {
      let waitMs = SETTLED_PERIOD_MS;
      try {
        waitMs = tick();
      } catch (err) {
        log.error({ err }, 'leases not enforced');
      }
      await wakeup.wait(signal, waitMs);
    }
  }

  return {
    isGuarded,
    isSuperseded,
    stoppedFor,
    silentMs: context.peers.silentMs,
    onChange: (listener) => void listeners.push(listener),
    follow() {
      saved.follow(wanted());
      renewer.follow();
      for (const [id, { spec }] of wanted().volumes) {
        const { divergedFrom, replication, dataGeneration = 0 } = spec ?? {};
        if (divergedFrom?.volume) supersede(divergedFrom.volume.uid, divergedFrom.generation);
        const generation = records.get(id)?.generation ?? dataGeneration;
        if (replication && generation < dataGeneration && usersOf(id).length > 0) supersede(id, generation);
      }
      if (!isEnforcing && concerned().length > 0) void keepEnforcing();
      wakeup.notify();
    },
    async untilUsable(id) {
      for (let tries = 0; tries < USABLE_WAIT.tries && obstacleOf(id) && !revocationOf(id); tries++) {
        if (tries === 0) wakeup.notify();
        await sleep(USABLE_WAIT.periodMs, signal);
      }
    },
    checkUsable(id) {
      const obstacle = obstacleOf(id);
      if (obstacle) refuse(obstacle);
    },
    async resume(id) {
      if (!concerned().includes(id) || !watchdog.isStopped(id)) return true;
      if (!specOf(id) || refusalOf(id) || !isQuiet(id)) return false;
      detached.add(id);
      await enforcer.release(id);
      causes.delete(id);
      log.info({ volume: id }, "a volume's writes go on");
      wakeup.notify();
      return true;
    },
    noteAttached: (id) => void detached.delete(id),
    admitRun(pod) {
      const ids = volumesOf(pod);
      // The watchdog learns of the run before the lease is checked, so an agent that freezes next leaves nothing unguarded.
      if (ids.some((id) => watchdog.leases.has(id))) enforcer.update();
      const id = ids.find(obstacleOf);
      return id && `volume ${wanted().volumes.get(id)?.metadata?.name ?? id}: ${obstacleOf(id) ?? 'it was not ready'}`;
    },
    stopCauseOf(pod) {
      const id = volumesOf(pod).find((each) => causes.has(each) || revocationOf(each) || watchdog.isStopped(each));
      return id && `it was stopped to fence its volume: ${revocationOf(id) ?? causes.get(id) ?? LAPSED}`;
    },
  };
}
