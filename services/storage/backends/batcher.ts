import type { Backend, BackendWrites } from './backend.ts';

/** Gathers any number of writes into commits that the back end can take. Call `flush` after the last. */
export function createBatcher({ maxWrites, maxBytes }: Backend, commit: (writes: BackendWrites) => Promise<void>) {
  let writes = new Map<string, Uint8Array | undefined>();
  let bytes = 0;

  async function flush(): Promise<void> {
    if (writes.size > 0) await commit(writes);
    writes = new Map();
    bytes = 0;
  }

  async function add(path: string, value: Uint8Array | undefined): Promise<void> {
    const size = Buffer.byteLength(path) + (value?.length ?? 0);
    if (writes.size === maxWrites || bytes + size > maxBytes) await flush();
    writes.set(path, value);
    bytes += size;
  }

  return { add, flush };
}
