import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { loopsOf } from '../drivers/mounts.ts';
import { bootClockMs } from '../replicas/clock.ts';
import { run } from '../tools/disk-tools.ts';
import type { PodRuns } from './volume-leases.ts';
import { type ArmedLease, isInContainer, type StopTarget, type Watchdog } from './watchdog.ts';

const RETRY_MS = 1_000;
const WOULD_BE_OUTLIVED =
  "its lease cannot be enforced by an agent in a container, which the engine's containers would outlive";

/** Carries out what the leases decide: keeps the watchdog armed, and stops and resumes volumes' writes. */
export interface Enforcer {
  /** Whether any run of the volume's pods may exist. */
  hasRuns(id: string): boolean;
  /** Hands a volume with a valid lease to the watchdog, in the background. */
  arm(record: CopyRecord): void;
  /** Gives the watchdog the latest deadlines and runs, and starts it if it is not running. */
  update(isDisarmed?: (lease: ArmedLease) => boolean): void;
  /** Why the volume is not armed, or '' if it is. */
  problemOf(id: string): string;
  /** Kills the volume's pods and stops its writes, in the background. */
  stop(record: CopyRecord): void;
  isStopping(id: string): boolean;
  /** Undoes a stop, so that the volume takes writes once it is attached. Call it with the volume's lock held. */
  release(id: string): Promise<void>;
}

interface EnforcerOptions {
  readonly watchdog: Watchdog;
  readonly pods: PodRuns;
  deadlineMs(id: string): number;
  onChange(): void;
}

export function createEnforcer(context: DiskContext, options: EnforcerOptions): Enforcer {
  const { copies, log, signal, usersOf } = context;
  const { watchdog, pods, deadlineMs, onChange } = options;
  /** By name, the tasks that are under way, or ended too recently to be tried again. */
  const tasks = new Map<string, 'running' | 'resting'>();
  let problem = '';

  function inBackground(name: string, work: () => Promise<unknown>, restMs = 0): void {
    if (tasks.has(name)) return;
    tasks.set(name, 'running');
    const ended = work().then(
      () => restMs,
      (err) => {
        if (problem !== messageOf(err)) log.error({ err, task: name }, 'lease not enforced');
        problem = messageOf(err);
        return RETRY_MS;
      },
    );
    void ended.then((waitMs) => {
      tasks.set(name, 'resting');
      setTimeout(() => tasks.delete(name), waitMs).unref();
      onChange();
    });
  }

  /** Until the pods have been adopted, the marks that the last agent left are all that is known. */
  function marksOf(id: string): string[] {
    const runs = usersOf(id).map(pods.runsOf);
    const earlier = runs.includes(undefined) ? watchdog.leases.get(id)?.marks : undefined;
    return [...new Set([...(earlier ?? []), ...runs.flatMap((marks) => marks ?? [])])];
  }

  let inContainer: boolean | undefined;
  function wouldBeOutlived(): boolean {
    inContainer ??= isInContainer();
    return inContainer && pods.hasEngine();
  }

  const imageOf = (record: CopyRecord): Promise<string | undefined> => copies.driverOf(record).deviceOf(record);

  async function targetOf(record: CopyRecord): Promise<StopTarget> {
    const { id, block } = record;
    const path = block ? (watchdog.leases.get(id)?.path ?? (await imageOf(record))) : copies.fileSystems.topOf(record);
    return { id, block, path: path ?? '', marks: marksOf(id) };
  }

  function update(isDisarmed: (lease: ArmedLease) => boolean = () => false): void {
    const kept = [...watchdog.leases.values()].filter((lease) => !isDisarmed(lease));
    const latest = kept.map((lease) => ({
      ...lease,
      deadlineMs: Math.max(lease.deadlineMs, deadlineMs(lease.id)),
      marks: marksOf(lease.id),
    }));
    watchdog.replace(latest);
    if (latest.length > 0 && !watchdog.isRunning()) inBackground('watchdog', () => watchdog.start(onChange));
  }

  return {
    update,
    hasRuns: (id) => usersOf(id).some((pod) => pods.runsOf(pod)?.length !== 0),
    arm(record) {
      if (wouldBeOutlived()) return;
      inBackground(`arm ${record.id}`, async () => {
        const lease = { ...(await targetOf(record)), generation: record.generation, deadlineMs: deadlineMs(record.id) };
        if (signal.aborted || lease.deadlineMs <= bootClockMs()) return;
        watchdog.replace([...watchdog.leases.values(), lease]);
        update();
      });
    },
    problemOf(id) {
      if (wouldBeOutlived()) return WOULD_BE_OUTLIVED;
      if (watchdog.leases.has(id) && watchdog.isRunning()) return '';
      return `its lease's watchdog is not armed${problem ? `: ${problem}` : ' yet'}`;
    },
    stop(record) {
      async function stop(): Promise<void> {
        try {
          await watchdog.stop(await targetOf(record));
        } finally {
          // For a run whose processes the shell cannot see.
          for (const pod of usersOf(record.id)) pods.killRuns(pod);
        }
      }
      inBackground(`stop ${record.id}`, stop, RETRY_MS);
    },
    isStopping: (id) => tasks.get(`stop ${id}`) === 'running',
    async release(id) {
      const record = copies.records.get(id);
      const image = record?.stage === 'ready' ? await imageOf(record) : undefined;
      if (record?.block && image) for (const loop of await loopsOf(image)) await run('blockdev', '--setrw', loop);
      else if (record && image) await copies.fileSystems.release(record, image);
      else await copies.fileSystems.unmount({ id });
      watchdog.clearStopped(id);
    },
  };
}
