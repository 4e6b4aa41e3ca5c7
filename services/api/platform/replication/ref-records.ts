import { type SharedRefs, SharedRefsSchema } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { put, remove } from '../../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../../libs/transport/store/pages.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

export const REFS = 'refs';
const RECORD_MAX_BYTES = 1024 * 1024;

const recordKeyOf = (app: App) => ({ collection: REFS, key: keyOf(metaOf(app)) });

/** The record is undefined if there is none, or only that of an earlier app of this name. */
export async function readRefRecord(store: Store, app: App): Promise<{ record?: SharedRefs; revision: bigint }> {
  const [entry] = await store.get([recordKeyOf(app)]);
  const record = entry && fromBinary(SharedRefsSchema, entry.value);
  return { record: record?.appUid === metaOf(app).uid ? record : undefined, revision: entry?.revision ?? 0n };
}

/** False if another server has written the record since `ifRevision`. */
export async function writeRefRecord(store: Store, app: App, record: SharedRefs, ifRevision: bigint): Promise<boolean> {
  const value = toBinary(SharedRefsSchema, record);
  if (value.length > RECORD_MAX_BYTES) {
    throw new BerthError('OutOfRange', 'the repository has too many branches and tags to share among servers');
  }
  const [result] = await store.commit([[put({ ...recordKeyOf(app), ifRevision }, value)]]);
  return Boolean(result?.revision);
}

export async function forgetRefsOfDeletedApps(store: Store): Promise<void> {
  for await (const entries of pagesOf(store, { collection: REFS, prefix: '', limit: 100 })) {
    const apps = await store.get(entries.map(({ key }) => ({ collection: kinds.App.collection, key })));
    const orphans = entries.filter((_, index) => apps[index] === undefined);
    await store.commit(orphans.map(({ key, revision }) => [remove({ collection: REFS, key, ifRevision: revision })]));
  }
}
