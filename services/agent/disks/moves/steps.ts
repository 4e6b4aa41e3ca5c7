import { type DescMessage, fromJsonString, type MessageInitShape, type MessageShape } from '@bufbuild/protobuf';
import {
  type MoveOrder,
  PoolOrderSchema,
  StepAnswerSchema,
  type VolumeUse,
} from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { settlesWithin, sleep } from '../../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { type ErrorCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { codeOf, failureOf } from '../../../../libs/basics/errors/failure.ts';
import { HOOK_STEP } from '../../../../libs/model/volumes/backup-runs.ts';
import { DISK_STEPS, type DiskStep, MAKE_POOL_HANDLER } from '../../../../libs/model/volumes/disk-steps.ts';
import type { RunHook } from '../../access/backup-hooks.ts';
import type { CommandRegistry, HandlerCall } from '../../commands/registry.ts';
import { type DiskContext, volumeOfOrder } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import type { Disks } from '../disks.ts';
import { sizeOf } from '../drivers/block.ts';
import { listFiles } from '../tools/list-files.ts';
import { createPassRunner, STEP_WAIT_MS } from './pass-runner.ts';
import { seal, unseal } from './seal.ts';

const EXIT_POLL_MS = 10;
/** A file that changed this recently counts as active. */
const ACTIVE_MS = 60_000;
const FAILURE_LEVELS: Partial<Record<ErrorCode, 'error' | 'debug'>> = { Internal: 'error', Aborted: 'debug' };

type Use = Omit<VolumeUse, '$typeName'>;

/** Wipes a copy, but only if both the leader's order and the node's PodSnapshot say that it is not the primary. */
async function discard({ context, outgoing }: Disks, order: MoveOrder): Promise<void> {
  const { copies } = context;
  volumeOfOrder(context, order, 'Incoming', 'Superseded');
  await outgoing.stop(order.volume);
  await copies.withLock(order.volume, async () => {
    volumeOfOrder(context, order, 'Incoming', 'Superseded');
    const record = copies.records.get(order.volume);
    if (record?.move !== order.move) return;
    if (record.generation === order.generation) refuse('this copy is the current one');
    if (context.usersOf(record.id).length > 0) refuse('a pod is still using it');
    await copies.wipe({ ...record, closedMove: order.move });
  });
}

async function measure({ copies }: DiskContext, record: CopyRecord, signal: AbortSignal): Promise<Use> {
  const { path } = await copies.withLock(record.id, () => copies.attach(record));
  const size = record.block ? BigInt(await sizeOf(path)) : undefined;
  if (size !== undefined) return { usedBytes: size, activeBytes: size };
  let [used, active] = [0, 0];
  await listFiles({ folder: path, signal, changing: true }, ({ type, bytes, usedBytes, ctime }) => {
    if (type !== 'f') return;
    used += usedBytes;
    if (Date.now() - 1000 * Number(ctime) < ACTIVE_MS) active += bytes;
  });
  return { usedBytes: BigInt(used), activeBytes: BigInt(active) };
}

/** Registers the command handlers for the steps of moves and backups, and for making a pool. */
export function addDiskHandlers(registry: CommandRegistry, disks: Disks, runHook: RunHook): void {
  const { context, outgoing, rediscover } = disks;
  const passes = createPassRunner(context, disks.replicas);
  /** Wipes that are under way, or whose outcome no step has reported yet. */
  const wipes = new Map<string, Promise<void>>();
  const { records, pools } = context.copies;

  function add<Order extends DescMessage, Report extends DescMessage>(
    step: DiskStep<Order, Report>,
    work: (order: MessageShape<Order>, call: HandlerCall) => Promise<MessageInitShape<Report>>,
  ): void {
    registry.addHandler(step.handler, {
      async install(call) {
        if (call.dryRun) return undefined;
        try {
          const order = fromJsonString(step.order, call.data.order ?? '{}', { ignoreUnknownFields: true });
          const value = toBinary(step.report, await work(order, call));
          return toBinary(StepAnswerSchema, { outcome: { case: 'report', value } });
        } catch (err) {
          const level = FAILURE_LEVELS[codeOf(err)] ?? 'warn';
          context.log[level]({ err, step: step.handler }, 'disk step failed');
          return toBinary(StepAnswerSchema, { outcome: { case: 'failure', value: failureOf(err) } });
        }
      },
    });
  }

  add(DISK_STEPS.copy, passes.copy);
  add(HOOK_STEP, runHook);
  add(DISK_STEPS.seal, async (order) => {
    await seal(context, order);
    const untilMs = performance.now() + STEP_WAIT_MS;
    while (context.usersOf(order.volume).length > 0 && performance.now() < untilMs) await sleep(EXIT_POLL_MS);
    return { users: context.usersOf(order.volume) };
  });
  add(DISK_STEPS.unseal, async (order) => {
    passes.stop(order);
    volumeOfOrder(context, order, 'Primary');
    await outgoing.stop(order.volume);
    await unseal(context, order);
    return { done: true };
  });
  add(DISK_STEPS.discard, async (order) => {
    passes.stop(order);
    const key = `${order.volume} ${order.move} ${order.generation}`;
    const wiping = wipes.get(key) ?? discard(disks, order);
    wipes.set(key, wiping);
    if (!(await settlesWithin(STEP_WAIT_MS, wiping))) return { done: false };
    wipes.delete(key);
    await wiping;
    return { done: true };
  });
  add(DISK_STEPS.backup, context.backups.step);
  add(DISK_STEPS.measure, async (_order, { signal }) => {
    const volumes: Record<string, Use> = {};
    for (const record of records.all()) {
      if (record.stage !== 'ready' || !context.wanted().volumes.has(record.id)) continue;
      // The plan says "unknown" of a volume that cannot be read, and its state says why.
      const use = await measure(context, record, signal).catch(() => undefined);
      if (use) volumes[record.id] = use;
    }
    return { volumes };
  });
  registry.addHandler(MAKE_POOL_HANDLER, {
    async install({ data, dryRun }) {
      const { name, disks } = fromJsonString(PoolOrderSchema, data.order ?? '{}');
      const report = await pools.makeGroup(name, disks, { preview: dryRun });
      await rediscover();
      return JSON.stringify(report);
    },
  });
}
