import { type ClusterKeys, deriveKey } from '../trust/keys.ts';
import type { BusCredential } from './nats-dial.ts';
import { type NatsKey, natsKeyFrom, signClaims } from './nats-jwt.ts';
import { subjectsOfNode } from './subjects.ts';

const DAY_SECONDS = 86_400;
const NODE_CREDENTIAL_DAYS = 30;
/** NATS reads a missing limit as zero. */
const UNLIMITED = { subs: -1, data: -1, payload: -1 };
const ACCOUNT_LIMITS = { ...UNLIMITED, conn: -1, leaf: 0, imports: -1, exports: -1, wildcards: true };

/**
 * A cluster's identities on NATS, all derived from its keys.
 *
 * Each node's credential has its own signing key, and is valid only while the account lists that key. The list holds
 * the nodes that exist, so deleted nodes need no revocation record. A server starts with an empty list.
 */
export interface NatsOperator {
  readonly jwt: string;
  readonly accountId: string;
  readonly systemAccountId: string;
  readonly systemAccountJwt: string;
  accountJwt(nodeSigners: readonly string[]): string;
  /** Reaches every one of Berth's subjects. */
  controlPlaneCredential(): BusCredential;
  /** May only replace the account's JWT. */
  adminCredential(): BusCredential;
  /** A uid is never reused, so a node that takes a deleted node's name does not revive the old credential. */
  nodeSigner(uid: string): string;
  /** The credential is the same all day, so a node seldom has to save a new one. */
  nodeCredential(node: string, uid: string, nowMs?: number): BusCredential;
}

export const accountUpdateSubject = (accountId: string): string => `$SYS.REQ.ACCOUNT.${accountId}.CLAIMS.UPDATE`;

export function natsOperatorOf(keys: ClusterKeys): NatsOperator {
  const derive = (role: Parameters<typeof natsKeyFrom>[0], purpose: string): NatsKey =>
    natsKeyFrom(role, deriveKey(keys, `nats ${purpose}`));
  const operator = derive('Operator', 'operator');
  const account = derive('Account', 'account');
  const system = derive('Account', 'system account');
  const signerOf = (uid: string): NatsKey => derive('Account', `node signer ${uid}`);

  function signAccount(name: string, { id }: NatsKey, signers: readonly string[]): string {
    const nats = { type: 'account', limits: ACCOUNT_LIMITS, signing_keys: signers } as const;
    return signClaims({ sub: id, name, nats }, operator);
  }

  function signUser(name: string, issuer: NatsKey, rights: object, exp?: number): BusCredential {
    const { id, seed } = derive('User', `user of ${issuer.id}`);
    return { jwt: signClaims({ sub: id, name, exp, nats: { type: 'user', ...UNLIMITED, ...rights } }, issuer), seed };
  }

  return {
    jwt: signClaims(
      { sub: operator.id, name: 'berth', nats: { type: 'operator', system_account: system.id } },
      operator,
    ),
    accountId: account.id,
    systemAccountId: system.id,
    systemAccountJwt: signAccount('SYS', system, []),
    accountJwt: (nodeSigners) => signAccount('berth', account, nodeSigners.toSorted()),
    controlPlaneCredential: () => signUser('control plane', account, {}),
    adminCredential: () =>
      signUser('account admin', system, {
        pub: { allow: [accountUpdateSubject(account.id)] },
        sub: { allow: ['berth.inbox.*'] },
      }),
    nodeSigner: (uid) => signerOf(uid).id,
    nodeCredential(node, uid, nowMs = Date.now()) {
      const { publish, subscribe } = subjectsOfNode(node);
      const rights = { issuer_account: account.id, pub: { allow: publish }, sub: { allow: subscribe } };
      const today = Math.floor(nowMs / 1000 / DAY_SECONDS);
      return signUser(node, signerOf(uid), rights, (today + NODE_CREDENTIAL_DAYS) * DAY_SECONDS);
    },
  };
}
