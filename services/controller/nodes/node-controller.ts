import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { about, type ControllerContext } from '../context.ts';
import { createSkewWatch } from './clock-skew.ts';
import { asOffered, asSilent, isSilent, readyConditionOf } from './node-status.ts';
import { createSilenceMeter } from './silence.ts';

const CHECK_PERIOD_MAX_MS = 1_000;
/** While a fleet joins, this much waiting turns thousands of writes into a few requests. */
const BATCH_PAUSE_MS = 20;

/** Writes each node's status from its offers, only when that changes it. Returns its measure of their silence. */
export function startNodeController(
  term: Term,
  context: ControllerContext,
): { periodMs: number; silentMs(node: string): number } {
  const { offers, settings, bus } = context;
  const nodes = context.informer(kinds.Node);
  const periodMs = Math.min(CHECK_PERIOD_MAX_MS, settings.nodeUnknownAfter / 5);
  const meter = createSilenceMeter(periodMs);
  const skew = createSkewWatch(settings.nodeUnknownAfter);
  const silentMs = (name: string): number => meter.silentMs(name, offers.offers.get(name)?.receivedAtMs);
  const dirty = new Set(nodes.items.keys());
  const wakeup = createWakeup();

  function markDirty(name: string): void {
    dirty.add(name);
    wakeup.notify();
  }

  function observed(name: string, node: Node): Node {
    const offer = offers.offers.get(name);
    const sinceOfferMs = offer && performance.now() - offer.receivedAtMs;
    if (silentMs(name) >= settings.nodeUnknownAfter) {
      return isSilent(node) ? node : asSilent(node, Date.now() - (sinceOfferMs ?? silentMs(name)));
    }
    // A new leader may hold an offer from long ago, which says nothing either way.
    return offer && (sinceOfferMs ?? 0) < settings.nodeUnknownAfter ? asOffered(node, offer.status) : node;
  }

  async function writeStatuses(): Promise<void> {
    const names = [...dirty];
    dirty.clear();
    const changes = names.flatMap((name) => {
      const node = nodes.items.get(name);
      const next = node && observed(name, node);
      return next && next !== node ? [next] : [];
    });
    try {
      // A write that loses to a change of the spec is made again, since that change marks the node.
      await context.commit(changes.map((node) => [putObject(node)]));
    } catch (error) {
      for (const name of names) dirty.add(name);
      throw error;
    }
  }

  nodes.onChange((name, next, previous) => {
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
    context.record({ about: about(next), ...event });
  }, term.signal);

  offers.onOffer((offer, previous) => {
    const node = nodes.items.get(offer.node);
    if (node === undefined) return;
    if (offer.status !== previous?.status || readyConditionOf(node)?.status !== 'True') markDirty(offer.node);
    const message = offer.sentAtMs > 0 && skew.observe(offer.node, offer.sentAtMs - Date.now(), offer.receivedAtMs);
    if (message) context.record({ about: about(node), type: 'Warning', reason: 'ClockSkew', message });
  }, term.signal);

  term.addWorkerLoop('node silence', periodMs, () => {
    meter.tick(performance.now(), bus.isConnected());
    for (const [name, node] of nodes.items) {
      if (silentMs(name) >= settings.nodeUnknownAfter && !isSilent(node)) markDirty(name);
    }
  });

  term.addRunnable('node status', async (signal) => {
    while (!signal.aborted) {
      await writeStatuses();
      await sleep(BATCH_PAUSE_MS, signal);
      await wakeup.wait(signal);
    }
  });

  return { periodMs, silentMs };
}
