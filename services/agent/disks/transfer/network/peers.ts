import { once } from 'node:events';
import { type AddressInfo, connect, createServer, Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { create } from '@bufbuild/protobuf';
import {
  type DescribeTransferResponse,
  type Hello,
  HelloSchema,
  TransferService,
} from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { type TransferEndpoint, TransferEndpointSchema } from '../../../../../gen/berth/v1/volume_pb.ts';
import { BerthError, messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../../libs/basics/process/logger.ts';
import { type Channel, createClient } from '../../../../../libs/transport/rpc/client.ts';
import { PeerError, PeerLink } from './link.ts';
import { dialThroughApi } from './relay.ts';
import { createTransferKeys, secureAsDestination, secureAsSource } from './secure.ts';

const DIAL_TIMEOUT_MS = 2_000;
/** For everything up to the end of the TLS handshake. */
const OPENING_TIMEOUT_MS = 15_000;
const CONNECTIONS_MAX = 256;
const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 10_000, noDelay: true };
/** An address that timed out is skipped this long, so that the last pass does not wait for it with the pod stopped. */
const UNREACHABLE_MS = 10 * 60_000;

interface PeerOptions {
  readonly node: string;
  readonly address: string;
  readonly port: number;
  readonly api: Channel;
  readonly log: Logger;
  readonly signal: AbortSignal;
  /** Whether this node has the volume or snapshot. A stranger who cannot name one is dropped without a call to api. */
  holds(uid: string): boolean;
  /** Serves one pass over it, to a destination that has proved itself. */
  serve(link: PeerLink, uid: string): Promise<void>;
}

/** This agent's connections to other agents. */
export interface AgentPeers {
  readonly endpoint: TransferEndpoint;
  /** Runs `work` with a link to the node that a volume is being filled from. */
  withSource<Result>(
    volume: string,
    signal: AbortSignal,
    work: (link: PeerLink, isRelayed: boolean) => Promise<Result>,
  ): Promise<Result>;
  /** Takes a connection that api relays. Resolves once it is done with. */
  acceptRelayed(stream: Duplex): Promise<void>;
}

/** Waits for `opening`. The stream is destroyed if that takes too long, or whenever `signal` aborts. */
async function awaitOpening<Result>(stream: Duplex, signal: AbortSignal, opening: Promise<Result>): Promise<Result> {
  const timer = setTimeout(() => stream.destroy(new Error('it did not answer in time')), OPENING_TIMEOUT_MS);
  const destroy = (): void => void stream.destroy();
  if (signal.aborted) destroy();
  signal.addEventListener('abort', destroy);
  stream.once('close', () => signal.removeEventListener('abort', destroy));
  return opening.finally(() => clearTimeout(timer));
}

/**
 * The destination dials the source. If it cannot, it asks through api for the source to dial back, and if that fails
 * too, api relays the bytes. TLS runs from agent to agent over all three routes.
 */
export async function openPeers(options: PeerOptions): Promise<AgentPeers> {
  const { node, address, port, api, log, signal, holds, serve } = options;
  const keys = createTransferKeys();
  /** By volume, the transfers to this node that are waiting for their source to dial back. */
  const awaitingCall = new Map<string, { sourceUid: string; caller?: PeerLink }>();
  const failedAtMs = new Map<string, number>();

  async function describe(volume: string): Promise<DescribeTransferResponse> {
    return createClient(TransferService, api)
      .describeTransfer({ volume }, { signal })
      .catch((error) => {
        throw new PeerError(error.code === 'Unimplemented' ? error.code : 'Unavailable', messageOf(error));
      });
  }

  /** A link on which the other node has answered the hello, or undefined if it cannot be reached. */
  async function dial(hello: Hello, until: AbortSignal, to?: TransferEndpoint): Promise<PeerLink | undefined> {
    const route = `${to?.address} ${to?.port}`;
    if (!to?.port || performance.now() - (failedAtMs.get(route) ?? -Infinity) < UNREACHABLE_MS) return undefined;
    const socket = connect({ host: to.address, port: to.port, timeout: DIAL_TIMEOUT_MS, ...KEEP_ALIVE });
    socket.once('connect', () => socket.setTimeout(0));
    socket.once('timeout', () => {
      failedAtMs.set(route, performance.now());
      socket.destroy(new Error('timed out'));
    });
    const link = new PeerLink(socket);
    try {
      const greeting = link.send({ case: 'hello', value: hello }).then(() => link.receive('welcome'));
      await awaitOpening(socket, until, greeting);
      return link;
    } catch (err) {
      socket.destroy();
      log.info({ err, address: to.address, port: to.port }, 'another agent cannot be reached directly');
      return undefined;
    }
  }

  async function connectThroughApi(hello: Hello, until: AbortSignal): Promise<PeerLink> {
    const call: { sourceUid: string; caller?: PeerLink } = { sourceUid: hello.sourceUid };
    awaitingCall.set(hello.volume, call);
    const relayed = new PeerLink(dialThroughApi(api, hello.volume));
    try {
      const greeting = relayed.send({ case: 'hello', value: hello }).then(() => relayed.receive('welcome'));
      const { value } = await awaitOpening(relayed.stream, until, greeting);
      const [used, spare] = value.calledBack && call.caller ? [call.caller, relayed] : [relayed, call.caller];
      spare?.stream.destroy();
      return used;
    } catch (error) {
      for (const link of [relayed, call.caller]) link?.stream.destroy();
      throw error;
    } finally {
      awaitingCall.delete(hello.volume);
    }
  }

  async function serveOn(plain: PeerLink, { volume }: Hello, transfer: DescribeTransferResponse): Promise<void> {
    const secret = keys.secretWith(transfer.destination?.endpoint?.publicKey ?? new Uint8Array(), volume);
    const link = new PeerLink(await awaitOpening(plain.stream, signal, secureAsSource(plain.release(), secret)));
    await serve(link, transfer.sourceUid);
  }

  async function accept(stream: Duplex, isRelayed: boolean): Promise<void> {
    const link = new PeerLink(stream);
    try {
      const { value: hello } = await awaitOpening(stream, signal, link.receive('hello'));
      const call = hello.callBack ? awaitingCall.get(hello.volume) : undefined;
      if (call?.sourceUid === hello.sourceUid && !call.caller) {
        call.caller = link;
        return await link.send({ case: 'welcome', value: {} });
      }
      const transfer = !hello.callBack && holds(hello.sourceUid) ? await describe(hello.volume) : undefined;
      if (transfer?.source?.node !== node || transfer.sourceUid !== hello.sourceUid) {
        throw new BerthError('NotFound', `${node} is the source of no such transfer`);
      }
      const callBack = { ...hello, callBack: true };
      const direct = isRelayed ? await dial(callBack, signal, transfer.destination?.endpoint) : undefined;
      await link.send({ case: 'welcome', value: { calledBack: direct !== undefined } });
      await serveOn(direct ?? link, hello, transfer);
    } catch (err) {
      log.debug({ err }, 'transfer not served');
      await link.fail(err);
      stream.destroy();
    }
  }

  const server = createServer(KEEP_ALIVE, (socket) => void accept(socket, false));
  server.maxConnections = CONNECTIONS_MAX;
  const listeningPort = await once(server.listen({ host: address, port, signal }), 'listening').then(
    () => (server.address() as AddressInfo).port,
    (err) => {
      log.warn({ err }, 'not listening for other agents, so this node dials them or goes through api');
      return 0;
    },
  );
  server.on('error', (err) => log.warn({ err }, 'connection from another agent not accepted'));

  return {
    endpoint: create(TransferEndpointSchema, { address, port: listeningPort, publicKey: keys.publicKey }),
    acceptRelayed: (stream) => accept(stream, true),
    async withSource(volume, until, work) {
      const { sourceUid, source } = await describe(volume);
      const hello = create(HelloSchema, { volume, sourceUid });
      const secret = keys.secretWith(source?.endpoint?.publicKey ?? new Uint8Array(), volume);
      const plain = (await dial(hello, until, source?.endpoint)) ?? (await connectThroughApi(hello, until));
      try {
        const secure = await awaitOpening(plain.stream, until, secureAsDestination(plain.release(), secret));
        return await work(new PeerLink(secure), !(plain.stream instanceof Socket)).finally(() => secure.destroy());
      } finally {
        plain.stream.destroy();
      }
    },
  };
}
