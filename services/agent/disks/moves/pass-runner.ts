import { create } from '@bufbuild/protobuf';
import {
  type CopyOrder,
  type MoveOrder,
  type PassReport,
  PassReportSchema,
} from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { createScope, settlesWithin } from '../../../../libs/basics/async/wait.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { copyOn, findCopy } from '../../../../libs/model/volumes/copies.ts';
import { type DiskContext, volumeOfOrder } from '../context.ts';
import type { Replicas } from '../replicas/replicas.ts';
import { noProgress, type PassProgress } from '../transfer/pass.ts';
import { type MakePass, receiveMove } from './incoming.ts';
import { enterPool } from './pool-entry.ts';

/** How long a step waits for work to end before it reports progress instead. */
export const STEP_WAIT_MS = 1_000;

interface Pass {
  readonly name: string;
  readonly progress: PassProgress;
  readonly scope: AbortController;
  /** Resolves to how long it took, in ms. */
  readonly ended: Promise<number>;
}

interface Move {
  readonly uid: string;
  readonly makePass: MakePass;
  /** Sent by the earlier passes. */
  sentBytes: number;
  pass?: Pass;
}

/** Runs the passes that fill copies on this node. A pass outlasts the step that starts it, and later steps poll it. */
export interface PassRunner {
  copy(order: CopyOrder): Promise<PassReport>;
  /** Ends any pass of this move, and forgets it. */
  stop(order: MoveOrder): void;
}

export function createPassRunner(context: DiskContext, replicas: Replicas): PassRunner {
  /** By volume. */
  const moves = new Map<string, Move>();

  function passesFor(order: MoveOrder): MakePass {
    const { spec } = volumeOfOrder(context, order, 'Incoming', 'Replica');
    if (copyOn(spec, context.node, 'Replica')) {
      return async (options) => {
        volumeOfOrder(context, order, 'Replica');
        await replicas.catchUp(order.volume, options);
      };
    }
    const isLocal = spec?.allocation?.node === findCopy(spec, 'Incoming')?.allocation?.node;
    const makePass = (isLocal ? enterPool : receiveMove)(context, order);
    return (options) => context.copies.withLock(order.volume, () => makePass(options));
  }

  function moveOf(order: MoveOrder): Move {
    const known = moves.get(order.volume);
    if (known?.uid === order.move) return known;
    const move = { uid: order.move, makePass: passesFor(order), sentBytes: 0 };
    known?.pass?.scope.abort();
    moves.set(order.volume, move);
    return move;
  }

  function start(move: Move, name: string, { final, bytesPerSecond }: CopyOrder): Pass {
    move.pass?.scope.abort();
    const [progress, scope] = [noProgress(), createScope(context.signal)];
    const options = { progress, bytesPerSecond, signal: scope.signal, sealedBy: final ? move.uid : '' };
    const startMs = performance.now();
    const ended = move
      .makePass(options)
      .then(() => performance.now() - startMs)
      .finally(() => scope.abort());
    return { name, progress, scope, ended };
  }

  return {
    async copy(copyOrder) {
      const order = copyOrder.order ?? invalid('the order names no move');
      const move = moveOf(order);
      replicas.cap(order.volume, copyOrder.bytesPerSecond);
      // A new rate limit restarts the pass, which continues from what it has received.
      const name = `${copyOrder.final ? 'final' : copyOrder.pass} at ${copyOrder.bytesPerSecond}`;
      const pass = move.pass?.name === name ? move.pass : start(move, name, copyOrder);
      move.pass = pass;
      const done = await settlesWithin(STEP_WAIT_MS, pass.ended);
      const sentBytes = move.sentBytes + pass.progress.sentBytes;
      if (done && move.pass === pass) [move.pass, move.sentBytes] = [undefined, sentBytes];
      return create(PassReportSchema, { ...pass.progress, sentBytes, done, tookMs: done ? await pass.ended : 0 });
    },
    stop({ volume, move }) {
      if (moves.get(volume)?.uid !== move) return;
      moves.get(volume)?.pass?.scope.abort();
      moves.delete(volume);
    },
  };
}
