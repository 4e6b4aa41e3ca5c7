import { randomUUID } from 'node:crypto';
import { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { create } from '@bufbuild/protobuf';
import {
  type DescribeTransferResponse,
  type Hello,
  HelloSchema,
  TransferService,
} from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import type { PersistentVolume, TransferEndpoint } from '../../../../../gen/berth/v1/volume_pb.ts';
import { BerthError, messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../../libs/model/resources/metadata.ts';
import { arePeers } from '../../../../../libs/model/volumes/lease.ts';
import { type Channel, createClient } from '../../../../../libs/transport/rpc/client.ts';
import { PeerError, PeerLink } from './link.ts';
import { type ListenerOptions, listenForAgents } from './listener.ts';
import type { RelayRequest } from './relay.ts';
import { awaitOpening, type Call, createRoutes } from './routes.ts';
import { secureAsDestination, secureAsSource } from './secure.ts';
import { createSilences } from './silence.ts';

interface PeerOptions extends ListenerOptions {
  readonly node: string;
  readonly api: Channel;
  wanted(): { volumes: ReadonlyMap<string, PersistentVolume>; peers: ReadonlyMap<string, TransferEndpoint> };
  /** Whether this node has the volume or snapshot. A stranger who cannot name one is dropped without a call to api. */
  holds(uid: string): boolean;
  /** Serves one pass over it, to a destination that has proved itself. */
  serve(link: PeerLink, uid: string): Promise<void>;
}

/** Serves a link from a node that has proved itself. The link is closed when this ends, and an error is sent on it. */
export type LinkHandler = (link: PeerLink, node: string) => Promise<void>;

export interface OpenLink {
  readonly link: PeerLink;
  /** Its bytes go through api. */
  readonly isRelayed: boolean;
}

/** This agent's connections to other agents. TLS runs from agent to agent, whatever the route. */
export interface AgentPeers {
  readonly endpoint: TransferEndpoint;
  /**
   * A link to a node in the PodSnapshot's `peers`, or a PeerError. It lasts until it is closed, `signal` aborts, or the
   * other end has been silent for five seconds. It may stay idle.
   */
  connect(node: string, purpose: string, signal: AbortSignal): Promise<OpenLink>;
  /** `formerPeer` admits nodes that the PodSnapshot no longer lists. */
  handle(purpose: string, handler: LinkHandler, formerPeer?: (node: string) => TransferEndpoint | undefined): void;
  /** How long nothing has come on any link with a peer. Time in which this process was frozen does not count. */
  silentMs(node: string): number;
  /** Runs `work` with a link to the node that a volume is being filled from. */
  withSource<Result>(
    volume: string,
    signal: AbortSignal,
    work: (link: PeerLink, isRelayed: boolean) => Promise<Result>,
  ): Promise<Result>;
  /** Takes a connection that api relays. Resolves once it is done with. */
  acceptRelayed(stream: Duplex): Promise<void>;
}

/** Whom a hello claims to be from, and what it is given once it has proved that. */
interface Caller {
  readonly endpoint: TransferEndpoint | undefined;
  serve(link: PeerLink): Promise<void>;
}

export async function openPeers(options: PeerOptions): Promise<AgentPeers> {
  const { node, api, log, signal, wanted, holds, serve } = options;
  const routes = createRoutes(api, log);
  const silences = createSilences(() => !signal.aborted && wanted().peers.size > 0);
  const handlers = new Map<string, (hello: Hello) => Caller | undefined>();
  const { keys, endpoint } = await listenForAgents(options, (socket) => void accept(socket, false));

  /** It fits one volume, or one purpose of one caller. */
  function secretFor({ hello, endpoint }: Call): Buffer {
    if (!endpoint?.publicKey.length) throw new PeerError('Unavailable', "the other node's key is not known");
    return keys.secretWith(endpoint.publicKey, hello.purpose ? `${hello.purpose} ${hello.node}` : hello.volume);
  }

  function keptAlive(link: PeerLink, peer: string): PeerLink {
    silences.heardFrom(peer);
    link.keepAlive(() => silences.heardFrom(peer));
    return link;
  }

  async function open(call: Call, relay: RelayRequest): Promise<OpenLink> {
    const secret = secretFor(call);
    const plain = (await routes.open(call, relay)).release();
    const secure = await awaitOpening(plain, call, secureAsDestination(plain, secret)).catch((error) => {
      plain.destroy();
      throw error;
    });
    secure.once('close', () => plain.destroy());
    return { link: new PeerLink(secure), isRelayed: !(plain instanceof Socket) };
  }

  async function describe(volume: string): Promise<DescribeTransferResponse> {
    return createClient(TransferService, api)
      .describeTransfer({ volume }, { signal })
      .catch((error) => {
        throw new PeerError(error.code === 'Unimplemented' ? error.code : 'Unavailable', messageOf(error));
      });
  }

  async function callerOf(hello: Hello): Promise<Caller> {
    if (hello.purpose) {
      const caller = handlers.get(hello.purpose)?.(hello);
      if (caller) return caller;
      throw new BerthError('NotFound', `${node} takes no such link from ${hello.node}`);
    }
    const transfer = holds(hello.sourceUid) ? await describe(hello.volume) : undefined;
    if (transfer?.source?.node !== node || transfer.sourceUid !== hello.sourceUid) {
      throw new BerthError('NotFound', `${node} is the source of no such transfer`);
    }
    return { endpoint: transfer.destination?.endpoint, serve: (link) => serve(link, transfer.sourceUid) };
  }

  async function accept(stream: Duplex, isRelayed: boolean): Promise<void> {
    const first = new PeerLink(stream);
    try {
      const { value: hello } = await awaitOpening(stream, { signal }, first.receive('hello'));
      if (hello.callBack) return await routes.takeCallBack(first, hello);
      const caller = await callerOf(hello);
      const call = { hello, endpoint: caller.endpoint, signal };
      const secret = secretFor(call);
      const plain = (await routes.answer(first, call, { isRelayed })).release();
      await caller.serve(new PeerLink(await awaitOpening(plain, call, secureAsSource(plain, secret))));
    } catch (err) {
      log.debug({ err }, 'call from another agent not served');
      await first.fail(err);
      stream.destroy();
    }
  }

  return {
    endpoint,
    silentMs: silences.silentMs,
    acceptRelayed: (stream) => accept(stream, true),
    async connect(peer, purpose, until) {
      const { peers, volumes } = wanted();
      const shared = [...volumes.values()].find(({ spec }) => arePeers(spec, node, peer));
      const hello = create(HelloSchema, { node, purpose, callId: randomUUID() });
      const route = { node: peer, volume: shared && metaOf(shared).name };
      const opened = await open({ hello, endpoint: peers.get(peer), signal: until }, { case: 'peer', value: route });
      keptAlive(opened.link, peer);
      return opened;
    },
    handle(purpose, handler, formerPeer) {
      handlers.set(purpose, ({ node: peer }) => {
        const endpoint = wanted().peers.get(peer) ?? formerPeer?.(peer);
        const serve = (link: PeerLink): Promise<void> =>
          handler(keptAlive(link, peer), peer).then(
            () => link.close(),
            (error) => link.fail(error),
          );
        return endpoint && { endpoint, serve };
      });
    },
    async withSource(volume, until, work) {
      const { sourceUid, source } = await describe(volume);
      const hello = create(HelloSchema, { volume, sourceUid, callId: randomUUID() });
      const call = { hello, endpoint: source?.endpoint, signal: until };
      const { link, isRelayed } = await open(call, { case: 'volume', value: volume });
      return work(link, isRelayed).finally(() => link.stream.destroy());
    },
  };
}
