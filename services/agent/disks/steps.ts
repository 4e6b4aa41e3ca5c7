import { settlesWithin, sleep } from '../../../libs/async/wait.ts';
import { refuse } from '../../../libs/errors/berth-error.ts';
import { DISK_HANDLERS, type PoolOrder, type StepOrder, type VolumeUse } from '../../../libs/volumes/steps.ts';
import type { Call, CommandRegistry } from '../commands/registry.ts';
import { type DiskContext, volumeOfOrder } from './context.ts';
import type { Disks } from './disks.ts';
import { sizeOf } from './drivers/block.ts';
import { createIncoming, STEP_WAIT_MS } from './incoming.ts';
import type { CopyRecord } from './records.ts';
import { missing } from './tools.ts';
import { walk } from './transfer/walk.ts';

const EXIT_POLL_MS = 10;
const ACTIVE_MS = 60_000;
const SECTOR_BYTES = 512;

/** Once it is on disk, no saved snapshot and no restart gives the volume to a pod here. */
async function seal(context: DiskContext, order: StepOrder): Promise<string[]> {
  const { copies } = context;
  await copies.inTurn(order.volume, async () => {
    volumeOfOrder(context, order, 'allocation');
    const record = copies.records.get(order.volume);
    if (record?.stage !== 'ready' || record.generation !== order.generation) missing('its data is not here');
    if (record.closedMove === order.move) refuse('that move is over');
    if (record.move !== order.move) await copies.records.save({ ...record, move: order.move });
  });
  const untilMs = performance.now() + STEP_WAIT_MS;
  while (context.usersOf(order.volume).length > 0 && performance.now() < untilMs) await sleep(EXIT_POLL_MS);
  return context.usersOf(order.volume);
}

function unseal(context: DiskContext, order: StepOrder): Promise<void> {
  const { records, inTurn } = context.copies;
  return inTurn(order.volume, async () => {
    volumeOfOrder(context, order, 'allocation');
    const record = records.get(order.volume);
    if (record?.stage !== 'ready' || (record.move ?? order.move) !== order.move) return;
    await records.save({ ...record, move: undefined, closedMove: order.move });
    context.revisit(order.volume);
  });
}

/** It takes both the leader's order and the node's snapshot to agree that a copy is not the volume's own. */
function discard(context: DiskContext, order: StepOrder): Promise<void> {
  const { copies } = context;
  return copies.inTurn(order.volume, async () => {
    volumeOfOrder(context, order, 'secondCopy');
    const record = copies.records.get(order.volume);
    if (record?.move !== order.move) return;
    if (record.generation === order.generation) refuse('this copy is the current one');
    if (context.usersOf(record.id).length > 0) refuse('a pod is still using it');
    await copies.wipe({ ...record, closedMove: order.move });
  });
}

async function measure({ copies }: DiskContext, record: CopyRecord, signal: AbortSignal): Promise<VolumeUse> {
  const { path } = await copies.inTurn(record.id, () => copies.attach(record));
  if (record.block) return { usedBytes: await sizeOf(path), activeBytes: await sizeOf(path) };
  let [usedBytes, activeBytes] = [0, 0];
  for await (const { stats } of walk(path, { changing: true })) {
    signal.throwIfAborted();
    if (!stats.isFile()) continue;
    usedBytes += Math.min(Number(stats.size), Number(stats.blocks) * SECTOR_BYTES);
    if (Date.now() - Number(stats.ctimeMs) < ACTIVE_MS) activeBytes += Number(stats.size);
  }
  return { usedBytes, activeBytes };
}

/** Offers the steps of a move, and the making of pools, to command delivery. */
export function addDiskHandlers(registry: CommandRegistry, { context, rediscover }: Disks): void {
  const incoming = createIncoming(context);
  const { records, pools } = context.copies;

  function add<Order>(name: string, work: (order: Order, call: Call) => Promise<unknown>): void {
    registry.addHandler(name, {
      async install(call) {
        if (call.dryRun && name !== DISK_HANDLERS.makePool) return undefined;
        return JSON.stringify((await work(JSON.parse(call.data.order ?? '{}'), call)) ?? null);
      },
    });
  }

  add<StepOrder>(DISK_HANDLERS.copy, incoming.copy);
  add<StepOrder>(DISK_HANDLERS.seal, (order) => seal(context, order));
  add<StepOrder>(DISK_HANDLERS.unseal, (order) => unseal(context, order));
  add<StepOrder>(DISK_HANDLERS.discard, async (order) => {
    incoming.stop(order.volume);
    const wiping = discard(context, order);
    return (await settlesWithin(STEP_WAIT_MS, wiping)) && wiping.then(() => true);
  });
  add(DISK_HANDLERS.measure, async (_order, { signal }) => {
    const uses: Record<string, VolumeUse> = {};
    for (const record of records
      .all()
      .filter(({ id, stage }) => stage === 'ready' && context.wanted().volumes.has(id))) {
      // The plan says "unknown" of a volume that cannot be read, and its state says why.
      await measure(context, record, signal).then(
        (use) => Object.assign(uses, { [record.id]: use }),
        () => {},
      );
    }
    return uses;
  });
  add<PoolOrder>(DISK_HANDLERS.makePool, async ({ name = '', disks = [] }, { dryRun }) => {
    const report = await pools.makeGroup(name, disks, { preview: dryRun });
    await rediscover();
    return report;
  });
}
