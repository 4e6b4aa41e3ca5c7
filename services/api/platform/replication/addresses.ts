import { HttpAddressesSchema } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { HTTP_ADDRESSES } from '../../../../libs/model/apps/names.ts';
import { put } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

// The stored list of the HTTP URLs of api's replicas. A pod tries them in order.

const ADDRESSES_MAX = 8;

type EditUrls = (urls: string[]) => string[];

export async function readReplicaUrls(store: Store): Promise<string[]> {
  const [entry] = await store.get([HTTP_ADDRESSES]);
  return entry ? fromBinary(HttpAddressesSchema, entry.value).urls : [];
}

export async function editReplicaUrls(store: Store, ca: string | undefined, edit: EditUrls): Promise<void> {
  for (let committed = false; !committed; ) {
    const [entry] = await store.get([HTTP_ADDRESSES]);
    const urls = edit(entry ? fromBinary(HttpAddressesSchema, entry.value).urls : []).slice(0, ADDRESSES_MAX);
    const target = { ...HTTP_ADDRESSES, ifRevision: entry?.revision ?? 0n };
    const [result] = await store.commit([[put(target, toBinary(HttpAddressesSchema, { urls, ca }))]]);
    committed = Boolean(result?.revision);
  }
}
