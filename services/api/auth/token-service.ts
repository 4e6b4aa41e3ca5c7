import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { type CreateTokenRequest, type TokenInfo, TokenService } from '../../../gen/berth/v1/token_service_pb.ts';
import { BerthError, invalid, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../libs/basics/text/wording.ts';
import { checkName, type NameForm, nameForms } from '../../../libs/decisions/admission/names.ts';
import { checkChoice } from '../../../libs/decisions/admission/values.ts';
import { Field } from '../../../libs/model/resources/field.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { checkNamespace, isOpen } from '../../../libs/model/resources/open-namespaces.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { ROLES } from '../../../libs/model/tenants/roles.ts';
import { CREDENTIALS, type Transaction } from '../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Api } from '../context.ts';
import type { NodeEnroller } from '../nodes/enrolment.ts';
import { retryConflicts } from '../resources/conflicts.ts';
import { access } from './access.ts';
import { describeCredential, newCredentialKey, newToken, putCredential, removeCredential } from './credentials.ts';
import type { Needs } from './guard.ts';

const SCOPE_NAMESPACES_MAX = 100;
/** The prefixes of the tokens that people create, list and revoke. Nodes' tokens and sessions are not among them. */
const ISSUED = ['admin/', 'viewer/', 'tenant/', 'join/', 'server/'];
const ROLE_BY_ACCESS = { administrator: 'admin', viewer: 'viewer', scope: 'tenant', join: 'join' } as const;
const JOIN_USES_MAX = 100_000;
/** An expired join token is kept this long, so that a machine that tries it is told why it fails. */
const EXPIRED_JOIN_KEPT_MS = 7 * 86_400_000;
const subjectForm: NameForm = { pattern: /^\w[-\w.@+]*$/, maxLength: 100, advice: 'letters, digits and "-_.@+"' };

/** Throws if the request is invalid. Returns preconditions that fail the write if a namespace has changed since. */
async function checkRequest(
  store: Store,
  { subject, access, lifetimeSeconds }: CreateTokenRequest,
): Promise<Transaction> {
  const root = new Field();
  const checks: Operation[] = [];
  checkName(subject, root.at('subject'), subjectForm);
  if (!access.value) root.at('access').refuse('must be a tenant scope, a join grant, viewer, or administrator');
  if (access.case === 'join') {
    if (access.value.uses > JOIN_USES_MAX) root.at('uses').refuse(`are at most ${JOIN_USES_MAX}`);
    if (lifetimeSeconds === 0) root.at('lifetime').refuse('a join token must expire');
  }
  if (access.case === 'scope') {
    const { tenant, namespaces, roles } = access.value;
    checkName(tenant, root.at('tenant'), nameForms.label);
    for (const role of roles) checkChoice(role, root.at('role'), ROLES);
    if (namespaces.length > SCOPE_NAMESPACES_MAX) root.at('namespaces').refuse(`are at most ${SCOPE_NAMESPACES_MAX}`);
    for (const name of namespaces.slice(0, SCOPE_NAMESPACES_MAX)) {
      const namespace = await store.getObject(kinds.Namespace, name);
      if (ownerOf(namespace) !== tenant)
        root.at('namespace').refuse(`tenant ${tenant} has no namespace ${quote(name)}`);
      else if (!isOpen(namespace)) root.at('namespace').refuse(`${quote(name)} is being deleted`);
      checks.push(checkNamespace(name, namespace));
    }
  }
  const [problem] = root.problems;
  if (problem) invalid(`${problem.field}: ${problem.message}`);
  return checks;
}

async function listTokens(store: Store, prefixes: readonly string[] = ISSUED): Promise<TokenInfo[]> {
  const tokens: TokenInfo[] = [];
  for (const prefix of prefixes) {
    for await (const entries of pagesOf(store, { collection: CREDENTIALS, prefix, limit: 5_000 })) {
      tokens.push(...entries.map(describeCredential));
    }
  }
  return tokens.sort((a, b) => a.creationTimestamp.localeCompare(b.creationTimestamp));
}

async function forgetOldJoinTokens(store: Store): Promise<void> {
  const isOld = ({ expiryTimestamp }: TokenInfo): boolean =>
    Date.now() - Date.parse(expiryTimestamp) > EXPIRED_JOIN_KEPT_MS;
  const old = (await listTokens(store, ['join/', 'server/'])).filter(isOld);
  await store.commit(old.map(({ id }) => [removeCredential(id)]));
}

export function serveTokens({ server, store, log }: Api, { joinTokenFor }: NodeEnroller, httpUrl: () => string): void {
  async function find(id: string): Promise<TokenInfo> {
    const issued = ISSUED.some((prefix) => id.startsWith(prefix));
    const [entry] = issued ? await store.get([{ collection: CREDENTIALS, key: id }]) : [];
    if (entry) return describeCredential(entry);
    // What follows a colon would be a secret.
    throw new BerthError('NotFound', `there is no token ${quote(id.split(':')[0] ?? '')}; see "berth token list"`);
  }

  const needs: Needs<typeof TokenService> = {
    createToken: access('create', 'tokens'),
    listTokens: access('list', 'tokens'),
    revokeToken: ({ id }) => access('delete', 'tokens', { name: id }),
    getIdentity: 'anyUser',
  };
  server.add(TokenService, needs, {
    async createToken(request, { caller }) {
      const { subject, access, lifetimeSeconds } = request;
      const scope = access.case === 'scope' ? access.value : undefined;
      const join = access.case === 'join' ? { uses: access.value.uses || 1 } : undefined;
      const role = ROLE_BY_ACCESS[access.case ?? 'scope'];
      const id = newCredentialKey(role);
      const bearer = newToken(id);
      // `joinTokenFor` fails in a cluster without NATS. A mistake in the request is reported before that.
      if (join) await checkRequest(store, request);
      const token = join ? joinTokenFor(bearer) : bearer;
      if (join) await forgetOldJoinTokens(store);
      const expiryTimestamp = lifetimeSeconds > 0 ? timestamp(Date.now() + lifetimeSeconds * 1000) : '';
      const holder = { role, subject, scope, join, creationTimestamp: timestamp(), expiryTimestamp };
      const write = putCredential(bearer, holder);
      await retryConflicts(async () => store.write([...(await checkRequest(store, request)), write]));
      log.info({ id, subject, by: caller.subject }, 'token created');
      return { token, info: await find(id) };
    },
    listTokens: async () => ({ tokens: await listTokens(store) }),
    async revokeToken({ id }, { caller }) {
      if ((await find(id)).id === caller.tokenId) refuse('a token cannot revoke itself, which could leave no way in');
      await store.write([removeCredential(id)]);
      log.info({ id, by: caller.subject }, 'token revoked');
      return {};
    },
    getIdentity: async (_request, { caller }) => ({ info: await find(caller.tokenId), httpUrl: httpUrl() }),
  });
}
