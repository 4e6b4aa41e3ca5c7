import { EnrolmentService, type EnrolRequest, UplinkService } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, invalid, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { overTls } from '../../../libs/basics/net/address.ts';
import { nodeCredentialKey } from '../../../libs/model/nodes/credential.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { NatsAdmin } from '../../../libs/transport/bus/bus.ts';
import { spellOutNatsUrls } from '../../../libs/transport/bus/nats-address.ts';
import type { NatsOperator } from '../../../libs/transport/bus/nats-operator.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { createTermSlot, type ServiceContext } from '../../../libs/transport/service/service.ts';
import { checkNodeSkew } from '../../../libs/transport/service/version-skew.ts';
import { CREDENTIALS, put } from '../../../libs/transport/store/operations.ts';
import { formatJoinToken } from '../../../libs/transport/trust/join-token.ts';
import { fingerprintOf } from '../../../libs/transport/trust/pinning.ts';
import { access } from '../auth/access.ts';
import { deny, isSecretOf, nodeNameOf, putCredential, readCredential } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import type { ApiSettings } from '../settings.ts';
import { createGateways, type GatewayAddresses } from './gateways.ts';
import { checkUsable, holderOfJoinToken, unknownJoinToken } from './join-tokens.ts';
import { type NatsAccountSync, startNatsAccountSync } from './nats-account-sync.ts';
import { admitNode } from './node-service.ts';

/** The list of their signing keys must fit in one NATS message of 1 MiB. */
const ENROLLED_MAX = 10_000;
const SYNC_WAIT_MS = 2_000;

export interface NodeEnroller {
  start(term: Term): void;
  /** Wraps a join credential's "id:secret" in what a machine needs to use it. Fails if no machine could join. */
  joinTokenFor(bearer: string): string;
}

interface EnrolmentOptions {
  readonly context: ServiceContext;
  readonly settings: ApiSettings;
  address(): string;
}

/** Lets a machine with a join token become a node, and tells a node how to reach the API and NATS. */
export function serveEnrolment(api: Api, { context, settings, address }: EnrolmentOptions): NodeEnroller {
  const { bus, store, server, log } = api;
  const authority = context.keys.authority.certificate;
  const accountSync = createTermSlot<NatsAccountSync>('api');
  let operator: Promise<NatsOperator> | undefined;
  const oneAtATime = createLimiter(1);

  function ownAddresses(): GatewayAddresses {
    const given = settings.nodeApi || address();
    return {
      apiAddresses: (context.identity ? overTls(given) : given).split(','),
      busUrls: spellOutNatsUrls(settings.nodeNats || requireNats().url),
    };
  }
  const gateways = createGateways(bus, ownAddresses);

  function requireNats(): NatsAdmin {
    if (bus.natsAdmin) return bus.natsAdmin;
    const remedy = 'start it with "berth up --listen ADDRESS", or with --nats';
    return refuse(`no machine can join a cluster whose bus is in its process; ${remedy}`);
  }

  function natsOperator(): Promise<NatsOperator> {
    operator ??= import('../../../libs/transport/bus/nats-operator.ts').then((module) =>
      module.natsOperatorOf(context.keys),
    );
    return operator;
  }

  async function enrol({ node, nodeToken }: EnrolRequest, tokenId: string): Promise<void> {
    const key = nodeCredentialKey(node?.name ?? '');
    if (!node || !nodeToken.startsWith(`${key}:`) || nodeToken.length < key.length + 33) {
      invalid("the request needs a node, and a token in that node's name");
    }
    // One read, so that a repeated call never sees the join token spent without seeing its own node's credential.
    const [joinEntry, taken] = await store.get([tokenId, key].map((each) => ({ collection: CREDENTIALS, key: each })));
    if (taken && isSecretOf(fromBinary(CredentialSchema, taken.value), nodeToken)) return;
    if (!joinEntry) throw unknownJoinToken();
    const grant = fromBinary(CredentialSchema, joinEntry.value);
    checkUsable(grant);
    if (taken) {
      const remedy = `choose another with --node-name, or if that machine is gone, "berth delete node ${node.name}"`;
      throw new BerthError('AlreadyExists', `a node named ${node.name} has already joined; ${remedy}`);
    }
    if (accountSync.get().enrolledCount() >= ENROLLED_MAX)
      refuse(`a cluster has at most ${ENROLLED_MAX} enrolled nodes`);

    const { operation, uid: subjectUid } = admitNode(node, await store.getObject(kinds.Node, node.name));
    const busSigner = (await natsOperator()).nodeSigner(subjectUid);
    const join = grant.join && { ...grant.join, used: grant.join.used + 1 };
    // A race for the token or for the name fails as Aborted, and the loser learns why when it tries again.
    await store.write([
      operation,
      { ...putCredential(nodeToken, { role: 'node', subject: node.name, subjectUid, busSigner }), ifRevision: 0n },
      put(
        { collection: CREDENTIALS, key: tokenId, ifRevision: joinEntry.revision },
        toBinary(CredentialSchema, { ...grant, join, lastJoined: node.name }),
      ),
    ]);
    log.info({ node: node.name, token: tokenId }, 'node enrolled');
  }

  const enrolmentNeeds: Needs<typeof EnrolmentService> = { enrol: access('create', 'joins') };
  const forNewcomers = server.authenticatedBy((token) => holderOfJoinToken(store, token));
  forNewcomers.add(EnrolmentService, enrolmentNeeds, {
    async enrol(request, { caller }) {
      requireNats();
      // Machines that share a token would otherwise keep conflicting over its count of uses.
      await oneAtATime(() => enrol(request, caller.tokenId));
      await settlesWithin(SYNC_WAIT_MS, accountSync.get().sync());
      return {};
    },
  });

  const uplinkNeeds: Needs<typeof UplinkService> = { getUplink: access('get', 'nodes/uplink') };
  server.add(UplinkService, uplinkNeeds, {
    async getUplink({ version }, { caller }) {
      const subject = nodeNameOf(caller);
      checkNodeSkew(subject, version);
      const stored = (await readCredential(store, caller.tokenId))?.credential;
      if (!stored?.busSigner) deny(`${subject} was not enrolled by a join token`);
      const { jwt, seed } = (await natsOperator()).nodeCredential(subject, stored.subjectUid);
      return { gateways: gateways.all(), authority, busJwt: jwt, busSeed: seed };
    },
  });

  return {
    start(term) {
      if (!bus.natsAdmin) return;
      term.addRunnable('gateways', gateways.run);
      accountSync.set(term, startNatsAccountSync(term, bus.natsAdmin, store));
    },
    joinTokenFor(bearer) {
      requireNats();
      const addresses = gateways.all().apiAddresses.join();
      return formatJoinToken({ addresses, fingerprint: fingerprintOf(authority), bearer });
    },
  };
}
