import { randomBytes } from 'node:crypto';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { put } from './operations.ts';
import type { Store } from './store.ts';

const GUARDS = 'turns';

/**
 * Read it before checking a limit, and commit it with whatever passed the check. Of two requests that each fit alone, on
 * any replicas, the slower one then meets a conflict and is checked again.
 */
export async function conflictGuard(store: Store, key: string): Promise<Operation> {
  const [entry] = await store.get([{ collection: GUARDS, key }]);
  return put({ collection: GUARDS, key, ifRevision: entry?.revision ?? 0n }, randomBytes(4));
}
