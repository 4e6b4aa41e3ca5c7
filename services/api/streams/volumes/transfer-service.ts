import {
  type PeerRoute,
  type PullRequest,
  TransferService,
  DiskTask_Work as Work,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import type { PersistentVolume, TransferEndpoint } from '../../../../gen/berth/v1/volume_pb.ts';
import { BerthError, invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCopy } from '../../../../libs/model/volumes/copies.ts';
import { arePeers } from '../../../../libs/model/volumes/lease.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { access } from '../../auth/access.ts';
import { deny, nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { splitFirst } from '../split-first.ts';
import { type StreamBroker, type StreamInput, stdoutOf } from '../stream-broker.ts';

type EndName = 'source' | 'destination';

interface TransferEnd {
  readonly node: string;
  readonly endpoint?: TransferEndpoint;
}

interface Transfer {
  readonly sourceUid: string;
  readonly source: TransferEnd;
  readonly destination: TransferEnd;
}

/** The transfer that the stored volume calls for, if any. Only this entitles a node to read another node's data. */
function transferOf({ metadata, spec, status }: PersistentVolume): Transfer | undefined {
  const primary = { node: spec?.allocation?.node ?? '' };
  const incoming = findCopy(spec, 'Incoming')?.allocation;
  if (incoming) return { sourceUid: metadata?.uid ?? '', source: primary, destination: incoming };
  if (!spec?.origin || status?.provisioned) return undefined;
  return { sourceUid: spec.origin.snapshot?.uid ?? '', source: spec.origin, destination: primary };
}

async function findTransfer(store: Store, name: string, caller: string, ends: EndName[]): Promise<Transfer> {
  const volume = await store.getObject(kinds.PersistentVolume, name);
  const transfer = volume && transferOf(volume);
  const takesPart = transfer && ends.some((end) => transfer[end].node === caller);
  if (!takesPart) deny(`${caller} has no part in a transfer of that volume`);
  const withEndpoint = async ({ node }: TransferEnd): Promise<TransferEnd> => ({
    node,
    endpoint: (await store.getObject(kinds.NodeLocalStorage, node))?.status?.transfer,
  });
  const [source, destination] = await Promise.all([withEndpoint(transfer.source), withEndpoint(transfer.destination)]);
  if (!source.endpoint !== !destination.endpoint) {
    const { node } = source.endpoint ? destination : source;
    const message = `the agent on ${node} is too old to copy volumes with a newer one; upgrade it`;
    throw new BerthError('Unimplemented', message);
  }
  return { ...transfer, source, destination };
}

async function checkPeers(store: Store, { node, volume }: PeerRoute, caller: string): Promise<void> {
  const shared = volume ? await store.getObject(kinds.PersistentVolume, volume) : undefined;
  if (!arePeers(shared?.spec, caller, node)) deny(`${caller} and ${node} do not both hold a copy of that volume`);
}

/** The node that the first message of a relay names, if the store lets the caller reach it. An agent of 0.1 also needs `uid`. */
async function relayTarget(
  store: Store,
  first: PullRequest | undefined,
  caller: string,
): Promise<{ node: string; uid?: string }> {
  const { event } = first ?? {};
  if (event?.case === 'volume') {
    const { source, sourceUid } = await findTransfer(store, event.value, caller, ['destination']);
    return { node: source.node, uid: sourceUid };
  }
  if (event?.case !== 'peer') return invalid('the first message must be "volume" or "peer"');
  await checkPeers(store, event.value, caller);
  return { node: event.value.node };
}

async function* pullInput(requests: AsyncIterable<PullRequest>): AsyncIterable<StreamInput> {
  for await (const { event } of requests) if (event.case === 'data') yield { case: 'stdin', value: event.value };
}

/** Gives two agents each other's keys and addresses, and relays between them if they cannot connect. */
export function serveTransfers({ server, store }: Api, broker: StreamBroker): void {
  const needs: Needs<typeof TransferService> = {
    describeTransfer: access('get', 'persistentvolumes/transfer'),
    pull: access('get', 'persistentvolumes/transfer'),
  };
  server.add(TransferService, needs, {
    describeTransfer: ({ volume }, { caller }) =>
      findTransfer(store, volume, nodeNameOf(caller), ['source', 'destination']),
    async *pull(requests, { caller, signal }) {
      const subject = nodeNameOf(caller);
      const [first, rest] = await splitFirst(requests);
      const { node, uid } = await relayTarget(store, first, subject);
      const task = { work: { case: 'disk' as const, value: { uid, work: Work.PULL } } };
      yield* stdoutOf(broker.open({ node, task, input: pullInput(rest), signal }));
    },
  });
}
