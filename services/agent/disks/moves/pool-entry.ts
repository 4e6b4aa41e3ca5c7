import type { MoveOrder } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { type DiskContext, readyCopy, volumeOfOrder } from '../context.ts';
import { createBlockReceiver } from '../transfer/blocks/blocks.ts';
import { copyLocally } from '../transfer/local.ts';
import type { MakePass } from './incoming.ts';
import { flushToDevice } from './outgoing.ts';
import { checkSealed } from './seal.ts';

/**
 * A move within one node, which takes an image into the pool. The two files are equal when one replaces the other, so
 * the store sees no switch and the generation stays the same.
 */
export function enterPool(context: DiskContext, order: MoveOrder): MakePass {
  const { copies } = context;
  let entry: { pass: ReturnType<typeof copyLocally>; enter(): Promise<void> } | undefined;
  return async (options) => {
    volumeOfOrder(context, order, 'Primary');
    const record = readyCopy(context, order.volume);
    if ((await copies.attach(record)).pooled) return;
    if (options.sealedBy) checkSealed(context, record.id, options.sealedBy);
    const image = await flushToDevice(context, record, Boolean(options.sealedBy));
    // `entry` is cleared during the pass, so that the draft is made again after any failure.
    let current = entry;
    entry = undefined;
    if (current === undefined) {
      const { draft, enter } = await copies.directories.prepareEntry(record).catch((cause) => {
        throw new BerthError('Unimplemented', `it cannot enter the pool: ${messageOf(cause)}`, { cause });
      });
      current = { enter, pass: copyLocally(image, createBlockReceiver(draft, { empty: true })) };
    }
    await current.pass(options);
    if (options.sealedBy) await current.enter();
    else entry = current;
  };
}
