import { HttpAddressesSchema } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { HTTP_ADDRESSES } from '../../../../libs/model/apps/names.ts';
import { encode } from '../../../../libs/transport/rpc/wire.ts';
import { put } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

// Where pods reach the HTTP side of api's replicas. They ask each in this order.

const ADDRESSES_MAX = 8;

export async function readAddresses(store: Store): Promise<string[]> {
  const [entry] = await store.get([HTTP_ADDRESSES]);
  return entry ? fromBinary(HttpAddressesSchema, entry.value).urls : [];
}

export async function editAddresses(
  store: Store,
  ca: string | undefined,
  edit: (urls: string[]) => string[],
): Promise<void> {
  for (let landed = false; !landed; ) {
    const [entry] = await store.get([HTTP_ADDRESSES]);
    const urls = edit(entry ? fromBinary(HttpAddressesSchema, entry.value).urls : []).slice(0, ADDRESSES_MAX);
    const target = { ...HTTP_ADDRESSES, ifRevision: entry?.revision ?? 0n };
    const [result] = await store.commit([[put(target, encode(HttpAddressesSchema, { urls, ca }))]]);
    landed = Boolean(result?.revision);
  }
}

/** Spares pods the wait for a replica that will not be back. */
export function forgetReplica(store: Store, ca: string | undefined, httpUrl: string): Promise<void> {
  return editAddresses(store, ca, (urls) => urls.filter((url) => url !== httpUrl));
}
