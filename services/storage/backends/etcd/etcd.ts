import {
  type Etcd3,
  EtcdAuthenticationFailedError,
  EtcdPermissionDeniedError,
  GRPCFailedPreconditionError,
  GRPCInvalidArgumentError,
  type ICompare,
  type IRequestOp,
} from 'etcd3';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { TRANSACTION_MAX_BYTES } from '../../../../libs/transport/store/operations.ts';
import type { StoreSettings } from '../../settings.ts';
import type { BackendAccess } from '../access.ts';
import type { Backend } from '../backend.ts';
import { COMPACTION_DENIED, createEtcdCompactor } from './compaction.ts';
import { connectEtcd, isFullError } from './connection.ts';
import { createPager } from './pages.ts';

/** A healthy member takes a while over a large page, and asking again would only double its work. */
const PAGE_HEAD_START_MS = 2_000;
/** etcd's default for --max-txn-ops, and the larger settings worth looking for. */
const DEFAULT_MAX_OPERATIONS = 128;
const LARGER_MAX_OPERATIONS = [4096, 1024];

const view = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);

/** A wrong password, a missing right, a login where etcd has none, and no login where it needs one. */
const LOGIN_REFUSALS = [
  EtcdAuthenticationFailedError,
  EtcdPermissionDeniedError,
  GRPCFailedPreconditionError,
  GRPCInvalidArgumentError,
];

/** etcd does not publish its limit, but refuses an oversized transaction before running any of it. */
async function probeMaxOperations(client: Etcd3, key: Buffer): Promise<number> {
  for (const count of LARGER_MAX_OPERATIONS) {
    try {
      await client.kv.txn({ failure: Array.from({ length: count }, () => ({ request_range: { key } })) });
      return count;
    } catch (error) {
      if (!(error instanceof GRPCInvalidArgumentError)) throw error;
    }
  }
  return DEFAULT_MAX_OPERATIONS;
}

/** Keys go under "/name/". */
export async function openEtcd(
  access: BackendAccess,
  policy: StoreSettings['storeCompaction'],
  log: Logger,
): Promise<Backend> {
  const { url, hosts, name } = access;
  const connection = await connectEtcd(access, log);
  const { ask } = connection;
  const compactor = createEtcdCompactor(connection, access, { policy, log });
  const headKey = Buffer.from(`/${name}/head`);
  const prefix = `/${name}/data/`;
  const prefixEnd = Buffer.from(`/${name}/data0`);
  const readHead = async (): Promise<Buffer | undefined> =>
    (await ask(({ kv }) => kv.range({ key: headKey }))).kvs[0]?.value;

  let maxOperations: number;
  let wouldFill: boolean;
  try {
    // A read shows at once whether etcd accepts Berth's credentials.
    await readHead();
    maxOperations = await ask((member) => probeMaxOperations(member, headKey));
    wouldFill = await compactor.wouldFill();
  } catch (cause) {
    connection.close();
    if (LOGIN_REFUSALS.some((refusal) => cause instanceof refusal)) {
      const advice = `check --store-user, its password, and that it may write to /${name}/`;
      throw new BerthError('PermissionDenied', `etcd at ${hosts} refused Berth (${messageOf(cause)}); ${advice}`);
    }
    throw new BerthError('Unavailable', `cannot reach etcd at ${hosts}: ${messageOf(cause)}`, { cause });
  }
  if (wouldFill) {
    connection.close();
    throw new BerthError('PermissionDenied', `at ${hosts}, ${COMPACTION_DENIED.message}; ${COMPACTION_DENIED.fix}`);
  }

  const pagesFrom = createPager((key, limit) =>
    ask(({ kv }) => kv.range({ key, range_end: prefixEnd, limit }), PAGE_HEAD_START_MS),
  );

  return {
    location: url,
    maxWrites: maxOperations - 1,
    maxBytes: TRANSACTION_MAX_BYTES,
    exclusive: false,
    readHead,
    async *load() {
      // The pages need no common revision: the caller has moved the head, so nobody else can write.
      for await (const page of pagesFrom(Buffer.from(prefix))) {
        for (const { key, value } of page) yield [key.toString().slice(prefix.length), value];
      }
    },
    async commit(expected, head, writes) {
      const compare: ICompare = expected
        ? { key: headKey, target: 'Value', result: 'Equal', value: view(expected) }
        : { key: headKey, target: 'Create', result: 'Equal', create_revision: 0 };
      const success: IRequestOp[] = [{ request_put: { key: headKey, value: view(head) } }];
      let bytes = 0;
      for (const [name, value] of writes) {
        bytes += value?.length ?? 0;
        const key = Buffer.from(prefix + name);
        success.push(value ? { request_put: { key, value: view(value) } } : { request_delete_range: { key } });
      }
      try {
        const failure: IRequestOp[] = [{ request_range: { key: headKey } }];
        const { succeeded, responses } = await ask(({ kv }) => kv.txn({ compare: [compare], success, failure }));
        // The same write may have been sent to another member, and have landed there first.
        const landed = succeeded || (responses[0]?.response_range?.kvs[0]?.value.equals(head) ?? false);
        if (landed) compactor.onCommit(bytes);
        return landed;
      } catch (cause) {
        if (!isFullError(cause)) throw cause;
        // etcd may apply the very write that takes it over its quota, and still report this.
        const now = await readHead();
        if (now?.equals(head)) return true;
        if (expected ? !now?.equals(expected) : now !== undefined) return false;
        throw new BerthError('ResourceExhausted', `etcd at ${hosts} is full; ${await compactor.onFull()}`, { cause });
      }
    },
    async isFull() {
      // Some versions show alarms only to root. A full etcd also refuses a write whose condition can never hold.
      const never: ICompare = { key: headKey, target: 'Version', result: 'Less', version: 0 };
      try {
        await ask(({ kv }) => kv.txn({ compare: [never], success: [{ request_put: { key: headKey } }] }));
        return false;
      } catch (error) {
        if (!isFullError(error)) throw error;
        await compactor.onFull();
        return true;
      }
    },
    compactionProblem: compactor.problem,
    close: async () => connection.close(),
  };
}
