import { connect as connectPlainly, isIP, type Socket } from 'node:net';
import { connect as connectSecurely } from 'node:tls';
import zookeeper, { type Client, type Exception, type Transaction } from 'node-zookeeper-client';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { Access, TlsIdentity } from '../access.ts';

const DEFAULT_PORT = 2181;
const SESSION_TIMEOUT_MS = 10_000;
/** A server that owes an answer and is silent for this long is given up on. */
const SILENCE_MAX_MS = 5_000;
const GOODBYE_MS = 500;
const { NO_NODE, NO_AUTH } = zookeeper.Exception;

export type Step =
  | { readonly action: 'create' | 'set'; readonly path: string; readonly data?: Buffer }
  | { readonly action: 'check' | 'remove'; readonly path: string };

/** One connection to one server, which answers in order. It ends with the connection, and never sends a call twice. */
export interface Session {
  isOpen(): boolean;
  /** Undefined when there is no such node. */
  read(path: string): Promise<Buffer | undefined>;
  list(path: string): Promise<string[]>;
  /** All the steps or none. Resolves to the step that found its node missing, or there already. */
  transact(steps: readonly Step[]): Promise<Step | undefined>;
  /** Afterwards this server knows every write that was acknowledged before, which a follower otherwise need not. */
  catchUp(): Promise<void>;
  close(): void;
}

/** The library's insides. It has no way to be handed a socket, so package.json pins its version. */
interface ConnectionManager {
  socket: Socket;
  connect(): void;
  setState(state: number): void;
  onSocketConnected(): void;
  onSocketData(data: Buffer): void;
  onSocketDrain(): void;
}
const CONNECTING = 1;

function dial(address: string, identity: TlsIdentity | undefined): Socket {
  const url = new URL(`zk://${address}`);
  const [host, port] = [url.hostname.replace(/^\[|\]$/g, ''), Number(url.port || DEFAULT_PORT)];
  if (identity === undefined) return connectPlainly({ host, port });
  const { authority: ca, certificate: cert, key } = identity;
  return connectSecurely({ host, port, ca, cert, key, servername: isIP(host) ? undefined : host });
}

/** In place of the library's own connecting, which knows no TLS, waits for ever, and sends queued calls late. */
function speakOver(socket: Socket, client: Client, readyEvent: string): void {
  const manager = (client as unknown as { connectionManager: ConnectionManager }).connectionManager;
  manager.socket = socket.setNoDelay();
  manager.setState(CONNECTING);
  socket.on(readyEvent, () => manager.onSocketConnected());
  socket.on('drain', () => manager.onSocketDrain());
  socket.on('data', (data) => {
    try {
      manager.onSocketData(data);
    } catch (cause) {
      socket.destroy(new Error('it does not answer as ZooKeeper does', { cause }));
    }
  });
}

const codeOf = (error: unknown): number | undefined => (error as Partial<Exception> | undefined)?.code;

export async function openSession({ login, identity, name }: Access, address: string): Promise<Session> {
  const tls = await identity?.();
  const socket = dial(address, tls);
  const client = zookeeper.createClient('unused', { sessionTimeout: SESSION_TIMEOUT_MS, retries: 0 });
  if (login) client.addAuthInfo('digest', Buffer.from(`${login.username}:${login.password}`));
  const acls = [
    new zookeeper.ACL(
      zookeeper.Permission.ALL,
      login ? new zookeeper.Id('auth', '') : new zookeeper.Id('world', 'anyone'),
    ),
  ];
  speakOver(socket, client, tls ? 'secureConnect' : 'connect');

  const waiting = new Set<(error: unknown) => void>();
  let failure = new Error('the connection was closed');
  let owedSinceMs = performance.now();
  const watchdog = setInterval(() => {
    if (waiting.size > 0 && performance.now() - owedSinceMs > SILENCE_MAX_MS) socket.destroy(new Error('no answer'));
  }, 250).unref();
  socket.on('data', () => {
    owedSinceMs = performance.now();
  });
  socket.on('error', (error) => {
    failure = error;
  });
  socket.on('close', () => {
    clearInterval(watchdog);
    for (const reject of waiting) reject(failure);
  });

  function explained(error: unknown): unknown {
    if (codeOf(error) !== NO_AUTH) return new Error(`${address}: ${messageOf(error)}`, { cause: error });
    const advice = `check --store-user, its password, and the ACL of /${name}`;
    return new BerthError('PermissionDenied', `ZooKeeper at ${address} refused Berth; ${advice}`);
  }

  function call<Result>(send: (settle: (error: unknown, result: Result) => void) => void): Promise<Result> {
    const { promise, resolve, reject } = createDeferred<Result>();
    const fail = (error: unknown): void => reject(explained(error));
    if (waiting.size === 0) owedSinceMs = performance.now();
    waiting.add(fail);
    if (socket.destroyed) fail(failure);
    else send((error, result) => (error ? fail(error) : resolve(result)));
    return promise.finally(() => waiting.delete(fail));
  }

  /** No step names a version: the library takes version 0 for "any", and a busy node's version wraps round to it. */
  function add(transaction: Transaction, step: Step): Transaction {
    if (step.action === 'create') return transaction.create(step.path, step.data, acls);
    if (step.action === 'set') return transaction.setData(step.path, step.data ?? null);
    return transaction[step.action](step.path);
  }

  const session: Session = {
    isOpen: () => !socket.destroyed,
    read: (path) =>
      call((settle) =>
        client.getData(path, (error, data) =>
          codeOf(error) === NO_NODE ? settle(undefined, undefined) : settle(error, data ?? Buffer.of()),
        ),
      ),
    list: (path) =>
      call((settle) =>
        client.getChildren(path, (error, names) =>
          codeOf(error) === NO_NODE ? settle(undefined, []) : settle(error, names),
        ),
      ),
    transact: (steps) =>
      call((settle) =>
        steps.reduce(add, client.transaction()).commit((error, results) => {
          if (codeOf(error) !== NO_NODE && codeOf(error) !== zookeeper.Exception.NODE_EXISTS)
            return settle(error, undefined);
          settle(undefined, steps[(results as unknown as { err: number }[]).findIndex(({ err }) => err !== 0)]);
        }),
      ),
    // Even a transaction that changes nothing goes through the leader and a quorum.
    catchUp: async () => void (await session.transact([{ action: 'check', path: `/${name}` }])),
    close() {
      client.close();
      setTimeout(() => socket.destroy(), GOODBYE_MS).unref();
    },
  };

  await call<void>((settle) => client.once('connected', () => settle(undefined)));
  await session.catchUp().catch((error) => {
    session.close();
    throw error;
  });
  return session;
}
