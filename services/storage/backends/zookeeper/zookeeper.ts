import { BerthError, hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { BackendAccess } from '../access.ts';
import type { Backend, BackendWrites } from '../backend.ts';
import {
  BUCKETS,
  decodeNode,
  encodeInParts,
  encodeWhole,
  headDigestOf,
  locationOf,
  parsePart,
  REQUEST_VALUE_BYTES,
} from './nodes.ts';
import { openSession, type ZooKeeperOp, type ZooKeeperSession } from './session.ts';

/** Berth keeps nothing in a session, so one that is lost is replaced, on the next server that answers. */
function keepSession(access: BackendAccess): { current(): Promise<ZooKeeperSession>; close(): Promise<void> } {
  const { hosts } = access;
  let next = Math.floor(Math.random() * hosts.length);
  let session: ZooKeeperSession | undefined;
  let opening: Promise<ZooKeeperSession> | undefined;
  let closed = false;

  async function openAny(): Promise<ZooKeeperSession> {
    const reasons: string[] = [];
    while (reasons.length < hosts.length && !closed) {
      try {
        session = await openSession(access, hosts[next++ % hosts.length] as string);
        return session;
      } catch (error) {
        if (hasCode(error, 'PermissionDenied', 'InvalidArgument')) throw error;
        reasons.push(messageOf(error));
      }
    }
    throw new BerthError('Unavailable', `cannot reach ZooKeeper at ${reasons.join('; ') || hosts}`);
  }

  return {
    async current() {
      if (session?.isOpen()) return session;
      opening ??= openAny().finally(() => {
        opening = undefined;
      });
      return opening;
    },
    async close() {
      closed = true;
      await opening?.catch(() => {});
      session?.close();
    },
  };
}

/**
 * Under "/name" are `head`, `data/<bucket>/<digest of key>`, and an empty marker node named after the head's digest.
 * Each commit removes that marker and creates the next, which is how it compares the head.
 */
export async function openZooKeeper(access: BackendAccess): Promise<Backend> {
  const sessions = keepSession(access);
  await sessions.current();
  const root = `/${access.name}`;
  const headPath = `${root}/head`;
  const markerPath = (head: Uint8Array): string => `${root}/turn-${headDigestOf(head)}`;
  const dataPath = (location: string): string => `${root}/data/${location}`;

  async function readHead(): Promise<Buffer | undefined> {
    const session = await sessions.current();
    await session.catchUp();
    return session.read(headPath);
  }

  async function readEntry(session: ZooKeeperSession, location: string): Promise<[string, Uint8Array]> {
    async function require(at: string): Promise<Buffer> {
      const data = await session.read(dataPath(at));
      if (data) return data;
      throw new BerthError('Unavailable', `${dataPath(at)} went missing while the store was being read`);
    }
    const { key, value, parts } = decodeNode(await require(location));
    return [key, parts.length === 0 ? value : Buffer.concat(await Promise.all(parts.map(require)))];
  }

  async function partsNamedAt(session: ZooKeeperSession, location: string): Promise<string[] | undefined> {
    const data = await session.read(dataPath(location));
    return data && decodeNode(data).parts;
  }

  /** Removes a part that was written for a commit which never landed. */
  async function removeIfOrphaned(session: ZooKeeperSession, location: string): Promise<void> {
    const [part, head] = [parsePart(location), await session.read(headPath)];
    if (!part || !head || part.headDigest === headDigestOf(head)) return;
    if ((await partsNamedAt(session, part.owner))?.includes(location)) return;
    await session.transact([{ action: 'remove', path: dataPath(location) }]);
  }

  /** The operator may have made the root, to give it an ACL. */
  async function makeFolders(session: ZooKeeperSession): Promise<void> {
    await session.transact([{ action: 'create', path: root }]);
    const folders = [`${root}/data`, ...BUCKETS.map(dataPath)];
    await session.transact(folders.map((path) => ({ action: 'create', path })));
  }

  /** The operations that make the writes. Values that do not fit in one request are first written in parts. */
  async function prepare(session: ZooKeeperSession, writes: BackendWrites, headDigest: string): Promise<ZooKeeperOp[]> {
    let freeBytes = REQUEST_VALUE_BYTES;
    const ops = [...writes].map(async ([key, value]): Promise<ZooKeeperOp[]> => {
      const fits = (value?.length ?? 0) <= freeBytes;
      if (fits) freeBytes -= value?.length ?? 0;
      const node = value && (fits ? encodeWhole(key, value) : encodeInParts(key, value, headDigest));
      for (const [location, data] of node?.parts ?? []) {
        await session.transact([{ action: 'create', path: dataPath(location), data }]);
      }
      const location = locationOf(key);
      const old = await partsNamedAt(session, location);
      const removed = [...(old ?? []), ...(old && !node ? [location] : [])];
      const removals = removed.map((each): ZooKeeperOp => ({ action: 'remove', path: dataPath(each) }));
      if (node === undefined) return removals;
      return [...removals, { action: old ? 'set' : 'create', path: dataPath(location), data: node.data }];
    });
    return (await Promise.all(ops)).flat();
  }

  return {
    location: access.url,
    maxWrites: 1_000,
    maxBytes: REQUEST_VALUE_BYTES,
    exclusive: false,
    readHead,
    async *load() {
      // The caller has moved the head, so once this server has caught up, nothing changes during the load.
      const session = await sessions.current();
      await session.catchUp();
      for (const bucket of BUCKETS) {
        const locations = (await session.list(dataPath(bucket))).map((name) => `${bucket}/${name}`);
        const entries = locations.filter((location) => !parsePart(location));
        yield* await Promise.all(entries.map((location) => readEntry(session, location)));
        for (const location of locations.filter(parsePart)) await removeIfOrphaned(session, location);
      }
    },
    async commit(expected, head, writes) {
      const session = await sessions.current();
      const data = Buffer.from(head);
      if (expected === undefined) await makeFolders(session);
      const guard: ZooKeeperOp = expected
        ? { action: 'remove', path: markerPath(expected) }
        : { action: 'create', path: headPath };
      const failed = await session.transact([
        guard,
        { action: 'create', path: markerPath(head) },
        { action: 'set', path: headPath, data },
        ...(await prepare(session, writes, headDigestOf(expected ?? Buffer.of()))),
      ]);
      if (failed === undefined || failed === guard) return failed === undefined;
      throw new Error(`${failed.path} was changed by something other than Berth`);
    },
    // A server whose disk is full stops.
    isFull: async () => false,
    close: sessions.close,
  };
}
