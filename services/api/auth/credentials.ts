import { randomBytes, timingSafeEqual } from 'node:crypto';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { type Credential, CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { type TenantScope, type TokenInfo, TokenInfoSchema } from '../../../gen/berth/v1/token_service_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import type { Authenticate } from '../../../libs/transport/rpc/server.ts';
import { CREDENTIALS, put, remove } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { hashOf, TOKEN } from '../../../libs/transport/trust/token.ts';
import { unmask } from './nonce.ts';

/** A short-lived credential whose subject is the id of the token that it stands for. */
export interface StandIn {
  readonly role: 'session' | 'link';
  readonly key: string;
  readonly revision: bigint;
}

export interface Caller {
  readonly role: 'admin' | 'node' | 'tenant' | 'join';
  /** A person's or a node's name. */
  readonly subject: string;
  readonly tokenId: string;
  /** Set for a tenant, and only for one. */
  readonly scope?: TenantScope;
  /** Set when the call carried this in place of the token itself. */
  readonly standIn?: StandIn;
}

/** What to pass to RpcServer.add, by who may call. Tenants pass neither: see authorization/call-table.ts. */
export interface Gates {
  readonly admins: Authenticate<Caller>;
  readonly adminsAndNodes: Authenticate<Caller>;
  /** Admits the code of a sign-in link, which no other gate does. */
  readonly signInLinks: Authenticate<Caller>;
  /** Says who holds a token, tenants included, and decides nothing. Follow it with `authorize`. */
  identify(token: string): Promise<Caller>;
}

export function newToken(key: string): string {
  return `${key}:${randomBytes(32).toString('base64url')}`;
}

/** A node has one credential, so joining again revokes the last. */
export const nodeCredentialKey = (node: string): string => `node/${node}`;

/** Stores the token's hash, never the token. */
export function putCredential(
  token: string,
  holder: Omit<MessageInitShape<typeof CredentialSchema>, '$typeName'>,
): Operation {
  const [, key, secret] = TOKEN.exec(token) ?? [];
  if (key === undefined || secret === undefined) throw new BerthError('InvalidArgument', 'that is not a Berth token');
  return put({ collection: CREDENTIALS, key }, toBinary(CredentialSchema, { ...holder, secretHash: hashOf(secret) }));
}

export function removeCredential(key: string): Operation {
  return remove({ collection: CREDENTIALS, key });
}

export function describeCredential({ key, value }: FeedEntry): TokenInfo {
  const { subject, scope, join, creationTimestamp, expiryTimestamp } = fromBinary(CredentialSchema, value);
  return create(TokenInfoSchema, { id: key, subject, scope, join, creationTimestamp, expiryTimestamp });
}

export function isSecretOf({ secretHash }: Credential, token: string): boolean {
  return timingSafeEqual(secretHash, hashOf(TOKEN.exec(token)?.[2] ?? ''));
}

/** What is stored of a token, if its secret is right. */
export async function findCredential(
  store: Store,
  token: string,
): Promise<{ key: string; credential: Credential } | undefined> {
  const [, key] = TOKEN.exec(token) ?? [];
  if (key === undefined) return undefined;
  const [entry] = await store.get([{ collection: CREDENTIALS, key }]);
  const credential = entry && fromBinary(CredentialSchema, entry.value);
  return credential && isSecretOf(credential, token) ? { key, credential } : undefined;
}

export const isTenantToken = (token: string): boolean => /^(session\/)?tenant\//.test(token);

export function deny(message: string): never {
  throw new BerthError('PermissionDenied', message);
}

export function requireRole(caller: Caller, role: 'admin' | 'node'): Caller {
  if (caller.role === role) return caller;
  return deny(`this call needs ${role === 'admin' ? "an administrator's" : "a node's"} token`);
}

/** Asks the store on every call, so that a revoked token stops working at once on every replica. */
export function createGates(store: Store, nonce?: () => string): Gates {
  /** The dashboard sends a secret masked: see dashboard/nonce.ts. */
  function isRight(secretHash: Uint8Array, secret: string): boolean {
    const matches = (candidate: string): boolean => timingSafeEqual(secretHash, hashOf(candidate));
    return matches(secret) || (nonce !== undefined && matches(unmask(secret, secretHash, nonce())));
  }

  /** The secret is left out for the token that a stand-in has vouched for. */
  async function holderOf(key: string, secret?: string, standInRole?: StandIn['role']): Promise<Caller | undefined> {
    const [entry] = await store.get([{ collection: CREDENTIALS, key }]);
    if (entry === undefined) return undefined;
    const { role, subject, subjectUid, secretHash, scope, expiryTimestamp } = fromBinary(CredentialSchema, entry.value);
    if (secret !== undefined && !isRight(secretHash, secret)) return undefined;
    if (expiryTimestamp !== '' && Date.parse(expiryTimestamp) <= Date.now()) {
      throw new BerthError('Unauthenticated', `the token expired at ${expiryTimestamp}`);
    }
    if (role === standInRole) {
      const holder = await holderOf(subject);
      return holder && { ...holder, standIn: { role, key, revision: entry.revision } };
    }
    if (role === 'admin') return { role, subject, tokenId: key };
    if (role === 'tenant' && scope) return { role, subject, tokenId: key, scope };
    const node = role === 'node' ? await store.getObject(kinds.Node, subject) : undefined;
    return node?.metadata?.uid === subjectUid ? { role: 'node', subject, tokenId: key } : undefined;
  }

  async function identify(token: string, standInRole: StandIn['role'] = 'session'): Promise<Caller> {
    if (token === '') throw new BerthError('Unauthenticated', 'send a token as "authorization: Bearer TOKEN"');
    const [, key, secret] = TOKEN.exec(token) ?? [];
    const caller = key && secret && (await holderOf(key, secret, standInRole));
    if (caller) return caller;
    throw new BerthError('Unauthenticated', 'the token is wrong, or has been revoked');
  }

  return {
    identify: (token) => identify(token),
    signInLinks: (token) => identify(token, 'link'),
    admins: async (token) => requireRole(await identify(token), 'admin'),
    async adminsAndNodes(token) {
      const caller = await identify(token);
      return caller.role === 'node' ? caller : requireRole(caller, 'admin');
    },
  };
}
