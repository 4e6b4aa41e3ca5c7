import { createHash } from 'node:crypto';
import { pipeline, type Readable, Transform } from 'node:stream';
import { BerthError, hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { type ApiPeer, type ApiPeers, copyToEnoughPeers } from '../replication/peers.ts';
import { type BlobStore, digestIn, isContentKey } from './blob-store.ts';
import type { FolderStore } from './folder.ts';

/**
 * The default slug store: every server keeps every source and slug in its own folder. `put` waits for enough copies.
 * `get` and `has` first fetch a file that this server lacks. `remove` and `list` are local. A build cache only saves
 * time, and is not copied.
 */
export function replicate(local: FolderStore, peers: ApiPeers, log: Logger): BlobStore {
  const fetching = new Map<string, Promise<boolean>>();

  async function sendTo(peer: ApiPeer, key: string): Promise<void> {
    const content = await local.get(key);
    if (content === undefined) throw new BerthError('NotFound', 'the file has been removed');
    await peer.put(`/slugs/${key}`, content).finally(() => content.destroy());
  }

  async function fetchFromAny(key: string): Promise<boolean> {
    for (const peer of await peers.list()) {
      if (!(await peer.isUp())) continue;
      try {
        const content = await peer.get(`/slugs/${key}`);
        await local.write(key, content).finally(() => content.destroy());
        return true;
      } catch (err) {
        if (!hasCode(err, 'NotFound')) log.warn({ err, key, peer: peer.name }, "cannot copy an app's file");
      }
    }
    return false;
  }

  function fetch(key: string): Promise<boolean> {
    const fetched = fetching.get(key) ?? fetchFromAny(key).finally(() => fetching.delete(key));
    fetching.set(key, fetched);
    return fetched;
  }

  /**
   * Fetches the file again if it turns out to be damaged. The reader still gets the damaged bytes, but it checks the
   * digest too and tries another server.
   */
  function replaceIfDamaged(key: string, content: Readable): Readable {
    const hash = createHash('sha256');
    const checked = new Transform({
      transform(chunk: Buffer, _encoding, next) {
        hash.update(chunk);
        next(null, chunk);
      },
      flush(end) {
        if (`sha256:${hash.digest('hex')}` === digestIn(key)) return end();
        log.error({ key }, "this server's copy of an app's file does not match its digest");
        // A fetch that is under way may have written the file before it was damaged.
        Promise.allSettled([fetching.get(key)])
          .then(() => fetch(key))
          .then(() => end(), end);
      },
    });
    return pipeline(content, checked, () => {});
  }

  const has = async (key: string): Promise<boolean> => (await local.has(key)) || (isContentKey(key) && fetch(key));

  return {
    has,
    remove: local.remove,
    list: local.list,
    async put(key, file) {
      await local.put(key, file);
      if (isContentKey(key)) await copyToEnoughPeers(await peers.list(), (peer) => sendTo(peer, key));
    },
    async get(key) {
      const content = (await has(key)) ? await local.get(key) : undefined;
      return content && isContentKey(key) ? replaceIfDamaged(key, content) : content;
    },
  };
}
