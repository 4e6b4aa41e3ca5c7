import type { IKeyValue, IRangeResponse } from 'etcd3';

const PAGE_BYTES = 8 * 2 ** 20;
const PAGE_KEYS = { least: 16, first: 2_000, most: 32_000 };

type Page = Pick<IRangeResponse, 'kvs' | 'more'>;

/**
 * etcd counts all that is left of a range for each page, so small pages take quadratic time. It cannot limit a page's
 * bytes either, so each page's key count is worked out from the page before. After a failure, the next load uses
 * smaller pages.
 */
export function createPager(
  read: (from: Buffer, limit: number) => Promise<Page>,
): (from: Buffer) => AsyncIterable<IKeyValue[]> {
  let mostKeys = PAGE_KEYS.most;

  function fetch(from: Buffer, wanted: number): Promise<Page> {
    const limit = Math.max(PAGE_KEYS.least, Math.floor(Math.min(wanted, mostKeys)));
    const page = read(from, limit);
    page.catch(() => {
      mostKeys = limit / 4;
    });
    return page;
  }

  function fetchAfter({ kvs, more }: Page): Promise<Page> | undefined {
    const last = kvs.at(-1);
    if (!more || last === undefined) return undefined;
    const bytes = kvs.reduce((sum, { key, value }) => sum + key.length + value.length, 0);
    return fetch(Buffer.concat([last.key, Buffer.of(0)]), (PAGE_BYTES * kvs.length) / bytes);
  }

  return async function* (from) {
    for (let next: Promise<Page> | undefined = fetch(from, PAGE_KEYS.first); next; ) {
      const page: Page = await next;
      // etcd prepares the next page while this one is taken in.
      next = fetchAfter(page);
      yield page.kvs;
    }
    mostKeys = PAGE_KEYS.most;
  };
}
