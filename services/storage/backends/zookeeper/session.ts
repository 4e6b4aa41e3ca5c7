import { connect as connectPlainly, isIP, type Socket } from 'node:net';
import { connect as connectSecurely } from 'node:tls';
import zookeeper, { type Client, type Exception, type Transaction } from 'node-zookeeper-client';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { BackendAccess, TlsIdentity } from '../access.ts';

const DEFAULT_PORT = 2181;
const SESSION_TIMEOUT_MS = 10_000;
/** The connection is closed if a call is waiting and the server has sent nothing for this long. */
const SILENCE_MAX_MS = 5_000;
const GOODBYE_MS = 500;
const { NO_NODE, NO_AUTH, NODE_EXISTS } = zookeeper.Exception;

export type ZooKeeperOp =
  | { readonly action: 'create' | 'set'; readonly path: string; readonly data?: Buffer }
  | { readonly action: 'check' | 'remove'; readonly path: string };

/** One connection to one server, which answers in order. It ends with the connection, and never sends a call twice. */
export interface ZooKeeperSession {
  isOpen(): boolean;
  /** Undefined when there is no such node. */
  read(path: string): Promise<Buffer | undefined>;
  list(path: string): Promise<string[]>;
  /** All the operations or none. Resolves to the one that found its node missing, or there already. */
  transact(ops: readonly ZooKeeperOp[]): Promise<ZooKeeperOp | undefined>;
  /** Afterwards this server knows every write that was acknowledged before, which a follower otherwise need not. */
  catchUp(): Promise<void>;
  close(): void;
}

/** The library has no option to take a socket, so Berth uses these internals. package.json pins its version. */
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

/** Replaces the library's own connection code, which has no TLS, waits for ever, and sends queued calls late. */
function attachSocket(socket: Socket, client: Client, readyEvent: string): void {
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

export async function openSession(access: BackendAccess, address: string): Promise<ZooKeeperSession> {
  const { login, identity, name } = access;
  const tls = await identity?.();
  const socket = dial(address, tls);
  const client = zookeeper.createClient('unused', { sessionTimeout: SESSION_TIMEOUT_MS, retries: 0 });
  if (login) client.addAuthInfo('digest', Buffer.from(`${login.username}:${login.password}`));
  const owner = login ? new zookeeper.Id('auth', '') : new zookeeper.Id('world', 'anyone');
  const acls = [new zookeeper.ACL(zookeeper.Permission.ALL, owner)];
  attachSocket(socket, client, tls ? 'secureConnect' : 'connect');

  const waiting = new Set<(error: unknown) => void>();
  let failure = new Error('the connection was closed');
  let waitingSinceMs = performance.now();
  const watchdog = setInterval(() => {
    if (waiting.size > 0 && performance.now() - waitingSinceMs > SILENCE_MAX_MS) socket.destroy(new Error('no answer'));
  }, 250).unref();
  socket.on('data', () => {
    waitingSinceMs = performance.now();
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
    if (waiting.size === 0) waitingSinceMs = performance.now();
    waiting.add(fail);
    if (socket.destroyed) fail(failure);
    else send((error, result) => (error ? fail(error) : resolve(result)));
    return promise.finally(() => waiting.delete(fail));
  }

  /** No operation names a version: the library takes version 0 for "any", and a busy node's version wraps round to it. */
  function add(transaction: Transaction, op: ZooKeeperOp): Transaction {
    if (op.action === 'create') return transaction.create(op.path, op.data, acls);
    if (op.action === 'set') return transaction.setData(op.path, op.data ?? null);
    return transaction[op.action](op.path);
  }

  const session: ZooKeeperSession = {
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
    transact: (ops) =>
      call((settle) =>
        ops.reduce(add, client.transaction()).commit((error, results) => {
          if (codeOf(error) !== NO_NODE && codeOf(error) !== NODE_EXISTS) return settle(error, undefined);
          settle(undefined, ops[(results as unknown as { err: number }[]).findIndex(({ err }) => err !== 0)]);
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
