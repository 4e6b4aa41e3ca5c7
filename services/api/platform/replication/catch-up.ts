import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { HTTP_ADDRESSES } from '../../../../libs/model/apps/names.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { keysNeededBy } from '../blobs/blob-store.ts';
import type { Platform } from '../context.ts';
import { editReplicaUrls, readReplicaUrls } from './addresses.ts';
import { catchUpRepository } from './shared-refs.ts';

const CATCH_UP_PERIOD_MS = 30_000;
const ORDER_PERIOD_MS = 2_000;

/** Copies from the other servers the slugs and commits that this one missed while it was away, or has lost. */
async function catchUp(platform: Platform, signal: AbortSignal): Promise<void> {
  const { store, log } = platform;
  if ((await platform.peers.list()).length === 0) return;
  if (platform.settings.slugStore === '') {
    const blobs = await platform.blobs();
    for (const key of new Set((await listAll(store, kinds.Release)).flatMap(keysNeededBy))) {
      if (!signal.aborted) await blobs.has(key);
    }
  }
  for (const app of await listAll(store, kinds.App)) {
    if (signal.aborted) return;
    await catchUpRepository(platform, app).catch((err) => {
      log.warn({ err, app: keyOf(metaOf(app)) }, "cannot bring an app's repository up to date");
    });
  }
}

/** A pod waits half a minute for a dead machine before it asks the next, so such a server must not be first. */
async function moveDeadServerLast({ store, peers }: Platform, ca: string | undefined): Promise<void> {
  const [first, second] = await readReplicaUrls(store);
  const peer = second && (await peers.list()).find(({ url }) => url === first);
  if (!peer || (await peer.isUp())) return;
  await editReplicaUrls(store, ca, (urls) => urls.sort((a, b) => Number(a === first) - Number(b === first)));
}

/** Starts the loops that keep apps deployable when one of several servers is lost. */
export function startCatchingUp(term: Term, platform: Platform, ca: string | undefined): void {
  const wakeup = createWakeup();
  // The addresses change when a replica starts, and that replica may have the only copy of a file or a commit.
  term.addCache(platform.store.follow(HTTP_ADDRESSES.collection, wakeup.notify));
  term.addWorkerLoop("apps' copies", 1_000, async (signal) => {
    await catchUp(platform, signal);
    await wakeup.wait(signal, CATCH_UP_PERIOD_MS);
  });
  term.addWorkerLoop('order of addresses', ORDER_PERIOD_MS, () => moveDeadServerLast(platform, ca));
}
