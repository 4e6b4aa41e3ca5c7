import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { fromBinary } from '@bufbuild/protobuf';
import type { Operation } from '../../gen/berth/internal/v1/storage_pb.ts';
import { CredentialSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { kinds } from '../../libs/resources/kinds.ts';
import type { Authenticate } from '../../libs/rpc/server.ts';
import { encode } from '../../libs/rpc/wire.ts';
import { put, remove } from '../../libs/store/operations.ts';
import type { Store } from '../../libs/store/store.ts';

const CREDENTIALS = 'credentials';
const TOKEN = /^([\w./-]{1,300}):([\w-]{1,100})$/;

export interface Caller {
  readonly role: 'admin' | 'node';
  /** A person's or a node's name. */
  readonly subject: string;
}

/** What to pass to RpcServer.add, by who may call. */
export interface Gates {
  readonly admins: Authenticate<Caller>;
  readonly anyone: Authenticate<Caller>;
}

const hashOf = (secret: string): Buffer => createHash('sha256').update(secret).digest();

export function newToken(key: string): string {
  return `${key}:${randomBytes(32).toString('base64url')}`;
}

/** A node has one credential, so joining again revokes the last. */
export const nodeCredentialKey = (node: string): string => `node/${node}`;

/** Stores the token's hash, never the token. */
export function putCredential(token: string, holder: Caller & { readonly subjectUid?: string }): Operation {
  const [, key, secret] = TOKEN.exec(token) ?? [];
  if (key === undefined || secret === undefined) throw new BerthError('InvalidArgument', 'that is not a Berth token');
  return put({ collection: CREDENTIALS, key }, encode(CredentialSchema, { ...holder, secretHash: hashOf(secret) }));
}

export function removeCredential(key: string): Operation {
  return remove({ collection: CREDENTIALS, key });
}

export function requireRole(caller: Caller, role: Caller['role']): Caller {
  if (caller.role === role) return caller;
  throw new BerthError(
    'PermissionDenied',
    `this call needs ${role === 'admin' ? "an administrator's" : "a node's"} token`,
  );
}

/** Asks the store on every call, so that a revoked token stops working at once on every replica. */
export function createGates(store: Store): Gates {
  async function identify(token: string): Promise<Caller | undefined> {
    const [, key, secret] = TOKEN.exec(token) ?? [];
    if (key === undefined || secret === undefined) return undefined;
    const [entry] = await store.get([{ collection: CREDENTIALS, key }]);
    if (entry === undefined) return undefined;
    const { role, subject, subjectUid, secretHash } = fromBinary(CredentialSchema, entry.value);
    if (!timingSafeEqual(secretHash, hashOf(secret))) return undefined;
    if (role === 'admin') return { role, subject };
    const node = role === 'node' ? await store.getObject(kinds.Node, subject) : undefined;
    return node?.metadata?.uid === subjectUid ? { role: 'node', subject } : undefined;
  }

  async function anyone(token: string): Promise<Caller> {
    if (token === '') throw new BerthError('Unauthenticated', 'send a token as "authorization: Bearer TOKEN"');
    const caller = await identify(token);
    if (caller) return caller;
    throw new BerthError('Unauthenticated', 'the token is wrong, or has been revoked');
  }

  return { anyone, admins: async (token) => requireRole(await anyone(token), 'admin') };
}
