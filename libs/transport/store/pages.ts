import type { Entry } from '../../../gen/berth/internal/v1/feed_pb.ts';
import type { Store } from './store.ts';

/** Lists to the end, a page at a time. Each page is read when it is asked for, so the pages show different revisions. */
export async function* pagesOf(store: Store, request: Parameters<Store['list']>[0]): AsyncIterable<Entry[]> {
  for (let after: string | undefined = request.after ?? ''; after !== undefined; ) {
    const { entries, more } = await store.list({ ...request, after });
    yield entries;
    after = more ? entries.at(-1)?.key : undefined;
  }
}
