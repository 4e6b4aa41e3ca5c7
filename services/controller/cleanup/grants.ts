import { CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { Domain } from '../../../gen/berth/v1/app_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import { CREDENTIALS, put, remove, type Transaction } from '../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import type { ControllerContext } from '../context.ts';

/** A token with no namespaces reaches all of its tenant's, so a token that loses its last namespace is revoked. */
function withdrawFromToken({ key, value, revision }: FeedEntry, gone: ReadonlySet<string>): Transaction {
  const { scope, ...credential } = fromBinary(CredentialSchema, value);
  if (!scope?.namespaces.some((name) => gone.has(name))) return [];
  const namespaces = scope.namespaces.filter((name) => !gone.has(name));
  const target = { collection: CREDENTIALS, key, ifRevision: revision };
  if (namespaces.length === 0) return [remove(target)];
  return [put(target, toBinary(CredentialSchema, { ...credential, scope: { ...scope, namespaces } }))];
}

/** The Domain stays, without an owner, so that its delegates keep its host names and nobody else gains them. */
function withdrawFromDomain(domain: Domain, gone: ReadonlySet<string>): Transaction {
  const { spec } = domain;
  if (spec === undefined || ![spec.owner, ...spec.delegates].some((name) => gone.has(name))) return [];
  const owner = gone.has(spec.owner) ? '' : spec.owner;
  const delegates = spec.delegates.filter((name) => !gone.has(name));
  return [putObject(withNextGeneration<Domain>({ ...domain, spec: { ...spec, owner, delegates } }))];
}

/** Tokens and Domains grant access by a namespace's name. These writes keep a later namespace of that name from it. */
export async function grantWithdrawals(context: ControllerContext, gone: ReadonlySet<string>): Promise<Transaction[]> {
  const domains = context.informer(kinds.Domain);
  await domains.catchUp();
  const withdrawals = Array.from(domains.items.values(), (domain) => withdrawFromDomain(domain, gone));
  for await (const tokens of pagesOf(context.store, { collection: CREDENTIALS, prefix: 'tenant/', limit: 5_000 })) {
    withdrawals.push(...tokens.map((token) => withdrawFromToken(token, gone)));
  }
  return withdrawals;
}
