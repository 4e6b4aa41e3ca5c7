import { randomBytes, timingSafeEqual } from 'node:crypto';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { type Credential, CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { type TenantScope, type TokenInfo, TokenInfoSchema } from '../../../gen/berth/v1/token_service_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import { CREDENTIALS, put, remove } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { hashOf, TOKEN } from '../../../libs/transport/trust/token.ts';
import type { ResourceAccess } from './access.ts';

/** A short-lived token that acts for its parent: a dashboard session, or the code of a sign-in link. */
export interface DerivedToken {
  readonly role: 'session' | 'link';
  readonly key: string;
  readonly revision: bigint;
}

/** The user behind a request. */
export interface Caller {
  readonly role: 'admin' | 'viewer' | 'node' | 'tenant' | 'join';
  /** A person's or a node's name. */
  readonly subject: string;
  readonly tokenId: string;
  /** Set for a tenant, and only for one. Its absence allows nothing: ask `authorize`. */
  readonly scope?: TenantScope;
  /** Set when the request carried this in place of the token itself. */
  readonly derived?: DerivedToken;
  /** When set, `authorize` adds what it is asked, so that an open stream can be checked again. */
  readonly authorizations?: (readonly ResourceAccess[])[];
}

interface StoredCredential {
  readonly key: string;
  readonly credential: Credential;
  readonly revision: bigint;
}

export function newToken(key: string): string {
  return `${key}:${randomBytes(32).toString('base64url')}`;
}

/** The key of a new credential, which is also its token's id. */
export const newCredentialKey = (prefix: string): string => `${prefix}/${randomBytes(6).toString('hex')}`;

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
  const { role, subject, scope, join, creationTimestamp, expiryTimestamp } = fromBinary(CredentialSchema, value);
  const viewer = role === 'viewer';
  return create(TokenInfoSchema, { id: key, subject, scope, join, viewer, creationTimestamp, expiryTimestamp });
}

export function isSecretOf({ secretHash }: Credential, token: string): boolean {
  return timingSafeEqual(secretHash, hashOf(TOKEN.exec(token)?.[2] ?? ''));
}

export async function readCredential(store: Store, key: string): Promise<StoredCredential | undefined> {
  const [entry] = await store.get([{ collection: CREDENTIALS, key }]);
  return entry && { key, credential: fromBinary(CredentialSchema, entry.value), revision: entry.revision };
}

/** What is stored of a token, if its secret is right. */
export async function findCredential(store: Store, token: string): Promise<StoredCredential | undefined> {
  const [, key] = TOKEN.exec(token) ?? [];
  const stored = key === undefined ? undefined : await readCredential(store, key);
  return stored && isSecretOf(stored.credential, token) ? stored : undefined;
}

export function deny(message: string): never {
  throw new BerthError('PermissionDenied', message);
}

/** For calls about the calling node itself. An administrator is allowed them, but is no node. */
export function nodeNameOf({ role, subject }: Caller): string {
  return role === 'node' ? subject : deny("this call needs a node's token");
}
