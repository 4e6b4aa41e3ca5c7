import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { wireguardKeyOf, withoutCopiedKey } from '../network/wireguard-keys.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';
import { createSkewWatch } from './clock-skew.ts';
import { asOffered, asSilent, isSilent, readyConditionOf } from './node-status.ts';
import { createSilenceMeter } from './silence.ts';

const CHECK_PERIOD_MAX_MS = 1_000;
/** While a fleet joins, this pause between batches turns thousands of writes into a few requests. */
const BATCH_PAUSE_MS = 20;

export interface NodeSilence {
  /** How often silence is measured. */
  readonly periodMs: number;
  silentMs(node: string): number;
}

/** Writes each node's status from its offers, when that changes it, and measures how long nodes are silent. */
export function startNodeController(term: Term, context: ControllerContext): NodeSilence {
  const { offers, settings, bus } = context;
  const nodes = context.informer(kinds.Node);
  const periodMs = Math.min(CHECK_PERIOD_MAX_MS, settings.nodeUnknownAfter / 5);
  const meter = createSilenceMeter(periodMs);
  const skew = createSkewWatch(settings.nodeUnknownAfter);
  /** The nodes that offer another machine's WireGuard key. Each is judged again when any key is given up. */
  const refusedKeys = new Set<string>();
  const silentMs = (name: string): number => meter.silentMs(name, offers.offers.get(name)?.receivedAtMs);

  function observed(name: string, node: Node): Node {
    const offer = offers.offers.get(name);
    const sinceOfferMs = offer && performance.now() - offer.receivedAtMs;
    if (silentMs(name) >= settings.nodeUnknownAfter) {
      return isSilent(node) ? node : asSilent(node, Date.now() - (sinceOfferMs ?? silentMs(name)));
    }
    // A new leader may hold a very old offer, which shows neither that the node is ready nor that it is silent.
    if (offer === undefined || (sinceOfferMs ?? 0) >= settings.nodeUnknownAfter) return node;
    const status = withoutCopiedKey(offer.status, node, nodes);
    if (status !== offer.status) refusedKeys.add(name);
    return asOffered(node, status);
  }

  function statusWrite(name: string): Transaction {
    const node = nodes.items.get(name);
    const next = node && observed(name, node);
    return next && next !== node ? [putObject(next)] : [];
  }

  const markDirty = startBatchWriter(term, context.commit, {
    name: 'node status',
    pauseMs: BATCH_PAUSE_MS,
    decide: (names) => names.map(statusWrite),
  });
  for (const name of nodes.items.keys()) markDirty(name);
  nodes.onChange((name, next, previous) => {
    const key = wireguardKeyOf(previous?.status);
    if (key !== '' && key !== wireguardKeyOf(next?.status)) {
      refusedKeys.forEach(markDirty);
      refusedKeys.clear();
    }
    if (next === undefined) {
      meter.forget(name);
      skew.forget(name);
      offers.forget(name);
      return;
    }
    markDirty(name);
    if (previous === undefined || isSilent(next) === isSilent(previous)) return;
    const event = isSilent(next)
      ? ({ type: 'Warning', reason: 'NodeNotReady', message: readyConditionOf(next)?.message ?? '' } as const)
      : ({ type: 'Normal', reason: 'NodeReady', message: 'its agent is reporting' } as const);
    context.record(next, event);
  }, term.signal);

  offers.onOffer((offer, previous) => {
    const node = nodes.items.get(offer.node);
    if (node === undefined) return;
    if (offer.status !== previous?.status || readyConditionOf(node)?.status !== 'True') markDirty(offer.node);
    const message = offer.sentAtMs > 0 && skew.observe(offer.node, offer.sentAtMs - Date.now(), offer.receivedAtMs);
    if (message) context.record(node, { type: 'Warning', reason: 'ClockSkew', message });
  }, term.signal);

  term.addWorkerLoop('node silence', periodMs, () => {
    meter.tick(performance.now(), bus.isConnected());
    for (const [name, node] of nodes.items) {
      if (silentMs(name) >= settings.nodeUnknownAfter && !isSilent(node)) markDirty(name);
    }
  });

  return { periodMs, silentMs };
}
