import { Events, type NatsConnection } from 'nats';
import { createScope, settlesWithin, sleep } from '../../basics/async/wait.ts';
import { type BerthError, hasCode } from '../../basics/errors/berth-error.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { type NatsServer, parseNatsServers, peerOf } from './nats-address.ts';
import { type BusIdentity, type Dialled, dialNats } from './nats-dial.ts';

const REDIAL_MS = 250;
/** How long one server is waited for before the next is dialled beside it. */
const HEAD_START_MS = 500;
const WARNING_PERIOD_MS = 30_000;

export interface NatsAccess extends BusIdentity {
  /** As `--nats` takes it. */
  readonly url: string;
}

export interface ReconnectOptions {
  /** Called before each attempt, so that addresses and credentials may change. */
  access(): NatsAccess;
  readonly log: Logger;
  onConnect(dialled: Dialled): void;
  onDisconnect(): void;
  /** Called after each round in which no server was reached (Unavailable) or one refused (Unauthenticated). */
  onFailure(failure: BerthError): void;
}

function shuffled<Item>(items: readonly Item[]): Item[] {
  return items
    .map((item) => ({ item, rank: Math.random() }))
    .sort((a, b) => a.rank - b.rank)
    .map(({ item }) => item);
}

/** Returns the first server to accept a connection. */
async function dialAny(servers: readonly NatsServer[], identity: BusIdentity): Promise<[NatsServer, Dialled]> {
  const attempts: Promise<[NatsServer, Dialled]>[] = [];
  let won = false;
  for (const server of servers) {
    const attempt = dialNats(server, identity).then(async (dialled): Promise<[NatsServer, Dialled]> => {
      if (won) throw await dialled.connection.close();
      won = true;
      return [server, dialled];
    });
    attempts.push(attempt);
    await settlesWithin(HEAD_START_MS, Promise.any(attempts));
    if (won) break;
  }
  return Promise.any(attempts).catch(({ errors }: AggregateError) => {
    throw errors.find((error) => hasCode(error, 'Unauthenticated')) ?? errors[0];
  });
}

/** Keeps a connection to one of a cluster's servers. Returns the function that closes it. */
export function keepConnected(options: ReconnectOptions): () => Promise<void> {
  const { access, log, onConnect, onDisconnect, onFailure } = options;
  const open = createScope();
  let current: NatsConnection | undefined;
  let peers: NatsServer[] = [];
  let lost: NatsServer | undefined;
  let lastWarning: { code: string; atMs: number } | undefined;

  function candidates(url: string): NatsServer[] {
    const named = parseNatsServers(url);
    const others = peers.filter((peer) => !named.some(({ address }) => address === peer.address));
    const wasLost = ({ address }: NatsServer): number => Number(address === lost?.address);
    return [...shuffled(named), ...shuffled(others)].sort((a, b) => wasLost(a) - wasLost(b));
  }

  function warn({ code, message }: BerthError): void {
    const atMs = performance.now();
    if (lastWarning?.code === code && atMs - lastWarning.atMs < WARNING_PERIOD_MS) return;
    lastWarning = { code, atMs };
    log.warn({ reason: message }, 'waiting for NATS');
  }

  async function useUntilClosed(server: NatsServer, dialled: Dialled): Promise<void> {
    const { connection } = dialled;
    current = connection;
    if (lost || lastWarning) log.warn({ server: server.address }, lost ? 'NATS is back' : 'connected to NATS');
    lastWarning = undefined;
    // A closed connection loses its server info, so a copy is kept.
    let { info } = connection;
    void (async () => {
      for await (const { type, data, permissionContext } of connection.status()) {
        info = connection.info ?? info;
        if (type === Events.Error) log.warn({ reason: data, ...permissionContext }, 'NATS reported an error');
      }
    })();
    onConnect(dialled);
    await connection.closed();
    peers = (info?.connect_urls ?? []).map((address) => peerOf(server, address));
    current = undefined;
    lost = server;
    onDisconnect();
    if (!open.signal.aborted) log.warn({ server: server.address }, 'NATS is unreachable');
  }

  async function run(): Promise<void> {
    while (!open.signal.aborted) {
      try {
        const { url, ...identity } = access();
        const [server, dialled] = await dialAny(candidates(url), identity);
        await (open.signal.aborted ? dialled.connection.close() : useUntilClosed(server, dialled));
        await sleep(Math.random() * REDIAL_MS, open.signal);
      } catch (failure) {
        onFailure(failure as BerthError);
        if (!open.signal.aborted) warn(failure as BerthError);
        await sleep(REDIAL_MS * (1 + Math.random()), open.signal);
      }
    }
  }

  void run();
  return async () => {
    open.abort();
    await current?.close();
  };
}
