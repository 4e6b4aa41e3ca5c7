import { BerthError, hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { Access } from '../access.ts';
import type { Backend, Writes } from '../backend.ts';
import {
  BUCKETS,
  decodeNode,
  encodeInParts,
  encodeWhole,
  parsePart,
  placeOf,
  REQUEST_VALUE_BYTES,
  turnOf,
} from './nodes.ts';
import { openSession, type Session, type Step } from './session.ts';

/** Berth keeps nothing in a session, so one that is lost is replaced, on the next server that answers. */
function keepSession(access: Access): { current(): Promise<Session>; close(): Promise<void> } {
  const { hosts } = access;
  let next = Math.floor(Math.random() * hosts.length);
  let session: Session | undefined;
  let opening: Promise<Session> | undefined;
  let closed = false;

  async function openAny(): Promise<Session> {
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
 * Under "/name" are `head`, `data/<bucket>/<digest of key>`, and one empty node named after the head's content. Each
 * commit removes that node and creates the next, which is how it compares the head.
 */
export async function openZooKeeper(access: Access): Promise<Backend> {
  const sessions = keepSession(access);
  await sessions.current();
  const root = `/${access.name}`;
  const headPath = `${root}/head`;
  const turnPath = (head: Uint8Array): string => `${root}/turn-${turnOf(head)}`;
  const dataPath = (place: string): string => `${root}/data/${place}`;

  async function readHead(): Promise<Buffer | undefined> {
    const session = await sessions.current();
    await session.catchUp();
    return session.read(headPath);
  }

  async function readEntry(session: Session, place: string): Promise<[string, Uint8Array]> {
    async function require(at: string): Promise<Buffer> {
      const data = await session.read(dataPath(at));
      if (data) return data;
      throw new BerthError('Unavailable', `${dataPath(at)} went missing while the store was being read`);
    }
    const { key, value, parts } = decodeNode(await require(place));
    return [key, parts.length === 0 ? value : Buffer.concat(await Promise.all(parts.map(require)))];
  }

  async function partsNamedAt(session: Session, place: string): Promise<string[] | undefined> {
    const data = await session.read(dataPath(place));
    return data && decodeNode(data).parts;
  }

  /** Removes a part that was written for a commit which never landed. */
  async function sweep(session: Session, place: string): Promise<void> {
    const [part, head] = [parsePart(place), await session.read(headPath)];
    if (!part || !head || part.turn === turnOf(head)) return;
    if ((await partsNamedAt(session, part.owner))?.includes(place)) return;
    await session.transact([{ action: 'remove', path: dataPath(place) }]);
  }

  /** The operator may have made the root, to give it an ACL. */
  async function makeFolders(session: Session): Promise<void> {
    await session.transact([{ action: 'create', path: root }]);
    const folders = [`${root}/data`, ...BUCKETS.map(dataPath)];
    await session.transact(folders.map((path) => ({ action: 'create', path })));
  }

  /** The steps that make the writes. Values that one request has no room for are first written in parts. */
  async function prepare(session: Session, writes: Writes, turn: string): Promise<Step[]> {
    let roomBytes = REQUEST_VALUE_BYTES;
    const steps = [...writes].map(async ([key, value]): Promise<Step[]> => {
      const fits = (value?.length ?? 0) <= roomBytes;
      if (fits) roomBytes -= value?.length ?? 0;
      const node = value && (fits ? encodeWhole(key, value) : encodeInParts(key, value, turn));
      for (const [place, data] of node?.parts ?? []) {
        await session.transact([{ action: 'create', path: dataPath(place), data }]);
      }
      const place = placeOf(key);
      const old = await partsNamedAt(session, place);
      const removed = [...(old ?? []), ...(old && !node ? [place] : [])];
      const removals = removed.map((each): Step => ({ action: 'remove', path: dataPath(each) }));
      return node
        ? [...removals, { action: old ? 'set' : 'create', path: dataPath(place), data: node.data }]
        : removals;
    });
    return (await Promise.all(steps)).flat();
  }

  return {
    location: access.url,
    maxWrites: 1_000,
    maxBytes: REQUEST_VALUE_BYTES,
    exclusive: false,
    readHead,
    async *load() {
      // The caller has moved the head, so once this server has caught up, nothing changes under the reading.
      const session = await sessions.current();
      await session.catchUp();
      for (const bucket of BUCKETS) {
        const places = (await session.list(dataPath(bucket))).map((name) => `${bucket}/${name}`);
        yield* await Promise.all(places.filter((place) => !parsePart(place)).map((place) => readEntry(session, place)));
        for (const place of places.filter(parsePart)) await sweep(session, place);
      }
    },
    async commit(expected, head, writes) {
      const session = await sessions.current();
      const data = Buffer.from(head);
      if (expected === undefined) await makeFolders(session);
      const guard: Step = expected
        ? { action: 'remove', path: turnPath(expected) }
        : { action: 'create', path: headPath };
      const failed = await session.transact([
        guard,
        { action: 'create', path: turnPath(head) },
        { action: 'set', path: headPath, data },
        ...(await prepare(session, writes, turnOf(expected ?? Buffer.of()))),
      ]);
      if (failed === undefined || failed === guard) return failed === undefined;
      throw new Error(`${failed.path} was changed by something other than Berth`);
    },
    // A server whose disk is full stops.
    isFull: async () => false,
    close: sessions.close,
  };
}
