import { type JsonObject, toJson } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import { ClusterService, type NodeOffer, NodeOfferSchema } from '../../gen/berth/v1/cluster_service_pb.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { RETRY_PERIOD_MS } from '../../libs/client/berth/list-watch.ts';
import { formatList, referenceTo } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { withClient } from '../connection/session.ts';
import { tolerateDisconnect } from '../objects/follow.ts';
import { describeMissing, throwIfMissing } from '../objects/targets.ts';
import { formatData, type OutputOptions } from '../output/objects.ts';
import { type Cell, createTablePrinter } from '../output/table.ts';

const HEADER = ['NODE', 'STATUS', 'CPU FREE', 'MEMORY FREE', 'PODS', 'RUNTIMES', 'AGE'];
const WATCH_PERIOD_MS = 1_000;

interface Options extends OutputOptions {
  readonly selector?: string;
  readonly cluster?: string;
  readonly watch?: boolean;
  readonly ignoreNotFound?: boolean;
}

/** The nodes named after "offers" or in "offer/NODE", or undefined if the words ask for something else. */
export function offerNamesIn(words: readonly string[]): string[] | undefined {
  if (/^offers?$/i.test(words[0] ?? '')) return words.slice(1);
  const names = words.map((word) => /^offers?\/(.+)/i.exec(word)?.[1]);
  return names.every((name) => name !== undefined) ? names : undefined;
}

function rowOf(offer: NodeOffer, wide: boolean): Cell[] {
  const { cpu = '0', memory = '0', pods = '0', ...others } = offer.allocatable;
  const bytes = (quantity = '0'): string => describeBytes(parseQuantity(quantity));
  const status = offer.expired ? 'Expired' : offer.cordoned ? 'Cordoned' : 'Offering';
  const othersFree = Object.entries(others).map(([name, amount]) => `${name}=${offer.free[name]}/${amount}`);
  return [
    offer.node,
    status,
    `${offer.free.cpu ?? 0}/${cpu}`,
    `${bytes(offer.free.memory)}/${bytes(memory)}`.replaceAll(' ', ''),
    `${offer.pods}/${pods}`,
    formatList(offer.runtimes),
    formatDuration(offer.ageSeconds * 1000),
    ...(wide ? [formatList(othersFree)] : []),
  ];
}

async function fetchOffers(
  client: BerthClient,
  names: readonly string[],
  { selector, cluster }: Options,
): Promise<NodeOffer[]> {
  const { offers } = await createClient(ClusterService, client.channel).listOffers({ cluster });
  const labelled = selector ? await client.list(kinds.Node, { labelSelector: selector }) : undefined;
  const wanted = new Set(labelled?.map((node) => metaOf(node).name) ?? names);
  return labelled || names.length > 0 ? offers.filter(({ node }) => wanted.has(node)) : offers;
}

type OfferPrinter = (offers: NodeOffer[], deleted?: boolean) => Promise<string>;

function createOfferPrinter({ output, headers }: Options, one: boolean): OfferPrinter {
  const wide = output === 'wide';
  const table = createTablePrinter(headers ? [...HEADER, ...(wide ? ['OTHER FREE'] : [])] : undefined);
  return async (offers, deleted) => {
    if (output === 'name') return offers.map(({ node }) => `${referenceTo('offer', node)}\n`).join('');
    if (output === undefined || wide)
      return table.format(offers.map((offer) => [...rowOf(offer, wide), deleted ? '(deleted)' : '']));
    const items = offers.map((offer) => toJson(NodeOfferSchema, offer, { alwaysEmitImplicit: true }) as JsonObject);
    return formatData((one && items[0]) || { items }, output);
  };
}

/** Offers are the scheduler's live view and are not stored, so a watch polls them. */
async function watchOffers(fetch: () => Promise<NodeOffer[]>, print: OfferPrinter, { output }: Options): Promise<void> {
  const contentOf = (offer: NodeOffer | undefined): string => JSON.stringify({ ...offer, ageSeconds: 0 });
  async function show(offers: NodeOffer[], deleted: boolean): Promise<void> {
    if (offers.length > 0) process.stdout.write(`${output === 'yaml' ? '---\n' : ''}${await print(offers, deleted)}`);
  }
  async function fetchAgain(): Promise<NodeOffer[]> {
    await sleep(WATCH_PERIOD_MS);
    for (let retries = 1; ; retries++) {
      const offers = await fetch().catch((error) => tolerateDisconnect(error, retries));
      if (offers) return offers;
      await sleep(RETRY_PERIOD_MS);
    }
  }

  let shown = new Map<string, NodeOffer>();
  for (let offers = await fetch(); ; offers = await fetchAgain()) {
    const present = new Map(offers.map((offer) => [offer.node, offer]));
    const gone = [...shown.values()].filter(({ node }) => !present.has(node));
    const changed = offers.filter((offer) => contentOf(offer) !== contentOf(shown.get(offer.node)));
    await show(gone, true);
    await show(changed, false);
    shown = present;
  }
}

export function getOffers(names: readonly string[], options: Options, command: Command): Promise<void> {
  if (options.showLabels) command.error('error: offers have no labels; see "berth get nodes --show-labels"');
  if (options.selector !== undefined && names.length > 0) command.error('error: give names or --selector, not both');
  const print = createOfferPrinter(options, names.length === 1);
  return withClient(async (client) => {
    if (options.watch) return watchOffers(() => fetchOffers(client, names, options), print, options);
    const offers = await fetchOffers(client, names, options);
    const missing = names.filter((name) => !offers.some(({ node }) => node === name));
    if (offers.length > 0 || missing.length === 0) process.stdout.write(await print(offers));
    if (options.ignoreNotFound) return;
    throwIfMissing(missing.map((name) => describeMissing('offer', name, '')));
    if (offers.length === 0) console.error('No offers found.');
  }, options);
}
