import { Action, type Operation, OperationSchema } from '../../../gen/berth/internal/v1/storage_pb.ts';
import type { Fence } from '../manager/term.ts';

/** Every back end can take a transaction this large in one atomic write. */
export const TRANSACTION_MAX_WRITES = 120;
export const TRANSACTION_MAX_BYTES = 1280 * 1024;
/** Beyond that, a transaction may only create keys, up to these totals. It is as atomic, but takes several flushes. */
export const LARGE_TRANSACTION_MAX_WRITES = 10_000;
export const LARGE_TRANSACTION_MAX_BYTES = 16 * 1024 * 1024;

/** The collection of leases. The revision of one is its holder's term. */
export const LEASES = 'leases';
export const CREDENTIALS = 'credentials';

/** Lands whole or not at all. */
export type Transaction = readonly Operation[];

/** With `ifRevision`, the key must be at that revision; 0 means that it must not exist. */
export interface Target {
  readonly collection: string;
  readonly key: string;
  readonly ifRevision?: bigint;
}

type Labels = Readonly<Operation['labels']>;

const NO_BYTES = new Uint8Array();

function operation(
  action: Action,
  { collection, key, ifRevision }: Target,
  value: Uint8Array = NO_BYTES,
  labels: Labels = {},
): Operation {
  return { $typeName: OperationSchema.typeName, action, collection, key, ifRevision, value, labels };
}

export function put(target: Target, value: Uint8Array, labels?: Labels): Operation {
  return operation(Action.PUT, target, value, labels);
}

export function remove(target: Target): Operation {
  return operation(Action.DELETE, target);
}

export function check(target: Required<Target>): Operation {
  return operation(Action.UNSPECIFIED, target);
}

/** Checks another leader's fence, for a write made on its behalf. The writer's own fence goes with the commit. */
export function checkFence({ lease, term }: Fence): Operation {
  return check({ collection: LEASES, key: lease, ifRevision: term });
}

/** An upper bound on what the operation adds to a write. */
export function operationBytes({ collection, key, value, labels }: Operation): number {
  let bytes = collection.length + key.length + value.length + 64;
  for (const name in labels) bytes += name.length + (labels[name]?.length ?? 0) + 8;
  return bytes;
}
