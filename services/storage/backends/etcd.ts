import { ConsecutiveBreaker, circuitBreaker, handleWhen, retry } from 'cockatiel';
import { Etcd3, type ICompare, type IRequestOp, isRecoverableError } from 'etcd3';
import { BerthError, messageOf } from '../../../libs/errors/berth-error.ts';
import type { Backend } from './backend.ts';

const CALL_TIMEOUT_MS = 5_000;
const LOAD_PAGE_KEYS = 2_000;
/** etcd's default for --max-txn-ops, and the larger settings worth looking for. */
const DEFAULT_MAX_OPERATIONS = 128;
const LARGER_MAX_OPERATIONS = [4096, 1024];
const HOW_TO_EMPTY = 'run "etcdctl compact", "etcdctl defrag" and "etcdctl alarm disarm"';
const ADDRESS = /^etcd:\/\/([\w.:[\]-]+(?:,[\w.:[\]-]+)*)(?:\/([\w-]{1,64})?)?$/;

const view = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);

const saysFull = (error: unknown): boolean => messageOf(error).includes('database space exceeded');

/** etcd3's own policies take a full etcd for a broken one, and shun a member for longer than a lease. */
const outages = handleWhen((error) => isRecoverableError(error) && !saysFull(error));
const FAULT_HANDLING = {
  global: retry(outages, { maxAttempts: 3 }),
  host: () => circuitBreaker(outages, { halfOpenAfter: 1_000, breaker: new ConsecutiveBreaker(3) }),
};

/** etcd does not publish its limit, but refuses an oversized transaction before running any of it. */
async function probeMaxOperations(client: Etcd3, key: Buffer): Promise<number> {
  for (const count of LARGER_MAX_OPERATIONS) {
    try {
      await client.kv.txn({ failure: Array.from({ length: count }, () => ({ request_range: { key } })) });
      return count;
    } catch (error) {
      if (!messageOf(error).includes('too many operations')) throw error;
    }
  }
  return DEFAULT_MAX_OPERATIONS;
}

/** `url` is etcd://host:port[,host:port…][/name]. Keys go under "/name/", by default "/berth/". */
export async function openEtcd(url: string): Promise<Backend> {
  const [, hosts, name = 'berth'] = ADDRESS.exec(url) ?? [];
  if (!hosts) throw new BerthError('InvalidArgument', 'an etcd address looks like etcd://host:2379[,host:2379][/name]');
  const client = new Etcd3({
    hosts: hosts.split(',').map((host) => `http://${host}`),
    defaultCallOptions: () => ({ deadline: Date.now() + CALL_TIMEOUT_MS }),
    faultHandling: FAULT_HANDLING,
    grpcOptions: {
      'grpc.max_receive_message_length': -1,
      'grpc.max_reconnect_backoff_ms': 1_000,
      'grpc.enable_http_proxy': 0,
    },
  });
  const headKey = Buffer.from(`/${name}/head`);
  const prefix = `/${name}/data/`;
  const prefixEnd = Buffer.from(`/${name}/data0`);

  let maxOperations: number;
  try {
    maxOperations = await probeMaxOperations(client, headKey);
  } catch (cause) {
    client.close();
    throw new BerthError('Unavailable', `cannot reach etcd at ${hosts}: ${messageOf(cause)}`, { cause });
  }

  const readHead = async (): Promise<Buffer | undefined> => (await client.kv.range({ key: headKey })).kvs[0]?.value;

  return {
    location: url,
    maxWrites: maxOperations - 1,
    exclusive: false,
    readHead,
    async *load() {
      // The pages need no common revision: the caller has moved the head, so nobody else can write.
      for (let key: Buffer = Buffer.from(prefix); ; ) {
        const { kvs, more } = await client.kv.range({ key, range_end: prefixEnd, limit: LOAD_PAGE_KEYS });
        for (const pair of kvs) yield [pair.key.toString().slice(prefix.length), pair.value];
        const last = kvs.at(-1);
        if (!more || last === undefined) return;
        key = Buffer.concat([last.key, Buffer.of(0)]);
      }
    },
    async commit(expected, head, writes) {
      const compare: ICompare = expected
        ? { key: headKey, target: 'Value', result: 'Equal', value: view(expected) }
        : { key: headKey, target: 'Create', result: 'Equal', create_revision: 0 };
      const success: IRequestOp[] = [{ request_put: { key: headKey, value: view(head) } }];
      for (const [name, value] of writes) {
        const key = Buffer.from(prefix + name);
        success.push(value ? { request_put: { key, value: view(value) } } : { request_delete_range: { key } });
      }
      try {
        return (await client.kv.txn({ compare: [compare], success })).succeeded;
      } catch (cause) {
        if (!saysFull(cause)) throw cause;
        // etcd may apply the very write that takes it over its quota, and still report this.
        const now = await readHead();
        if (now?.equals(head)) return true;
        if (expected ? !now?.equals(expected) : now !== undefined) return false;
        throw new BerthError('ResourceExhausted', `etcd at ${hosts} is full; ${HOW_TO_EMPTY}`, { cause });
      }
    },
    async isFull() {
      const { alarms } = await client.maintenance.alarm({ action: 'Get', alarm: 'Nospace' });
      return alarms.length > 0;
    },
    close: async () => client.close(),
  };
}
