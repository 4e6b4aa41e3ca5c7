import { EnrolmentService, type EnrolRequest, UplinkService } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { overTls } from '../../../libs/basics/net/address.ts';
import type { ValuesOf } from '../../../libs/basics/process/settings.ts';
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
import { isSecretOf, nodeNameOf, putCredential } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { type Addresses, createGateways } from './gateways.ts';
import { checkUsable, holderOfJoinToken, unknownJoinToken } from './join-tokens.ts';
import { type Doorkeeper, startDoorkeeper } from './nats-account-sync.ts';
import { admitNode } from './node-service.ts';
import type { enrolmentSettings } from './settings.ts';

/** Their list must fit in one NATS message of 1 MiB. */
const ENROLLED_MAX = 10_000;
const TELL_WAIT_MS = 2_000;

export interface Enrolment {
  start(term: Term): void;
  /** Wraps a join credential's "id:secret" in what a machine needs to use it. Fails if no machine could join. */
  joinTokenFor(bearer: string): string;
}

interface EnrolmentOptions {
  readonly context: ServiceContext;
  readonly settings: ValuesOf<typeof enrolmentSettings>;
  address(): string;
}

export function serveEnrolment(api: Api, { context, settings, address }: EnrolmentOptions): Enrolment {
  const { bus, store, server, log } = api;
  const authority = context.keys.authority.certificate;
  const doorkeeper = createTermSlot<Doorkeeper>('api');
  let operator: Promise<NatsOperator> | undefined;
  const inTurn = createLimiter(1);

  function ownAddresses(): Addresses {
    const given = settings.nodeApi || address();
    return {
      apiAddresses: (context.identity ? overTls(given) : given).split(','),
      busUrls: spellOutNatsUrls(settings.nodeNats || requireDoor().url),
    };
  }
  const gateways = createGateways(bus, ownAddresses);

  function requireDoor(): NatsAdmin {
    if (bus.natsAdmin) return bus.natsAdmin;
    const remedy = 'start it with "berth up --listen ADDRESS", or with --nats';
    throw new BerthError('FailedPrecondition', `no machine can join a cluster whose bus is in its process; ${remedy}`);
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
      throw new BerthError('InvalidArgument', "the request needs a node, and a token in that node's name");
    }
    const [ticket, taken] = await store.get([tokenId, key].map((each) => ({ collection: CREDENTIALS, key: each })));
    if (taken && isSecretOf(fromBinary(CredentialSchema, taken.value), nodeToken)) return;
    if (!ticket) throw unknownJoinToken();
    const grant = fromBinary(CredentialSchema, ticket.value);
    checkUsable(grant);
    if (taken) {
      const remedy = `choose another with --node-name, or if that machine is gone, "berth delete node ${node.name}"`;
      throw new BerthError('AlreadyExists', `a node named ${node.name} has already joined; ${remedy}`);
    }
    if (doorkeeper.get().enrolled() >= ENROLLED_MAX) {
      throw new BerthError('FailedPrecondition', `a cluster has at most ${ENROLLED_MAX} enrolled nodes`);
    }

    const { operation, uid: subjectUid } = admitNode(node, await store.getObject(kinds.Node, node.name));
    const busSigner = (await natsOperator()).nodeSigner(subjectUid);
    const join = grant.join && { ...grant.join, used: grant.join.used + 1 };
    // A race for the token or for the name fails as Aborted, and the loser learns why when it tries again.
    await store.write([
      operation,
      { ...putCredential(nodeToken, { role: 'node', subject: node.name, subjectUid, busSigner }), ifRevision: 0n },
      put(
        { collection: CREDENTIALS, key: tokenId, ifRevision: ticket.revision },
        toBinary(CredentialSchema, { ...grant, join, lastJoined: node.name }),
      ),
    ]);
    log.info({ node: node.name, token: tokenId }, 'node enrolled');
  }

  const enrolmentNeeds: Needs<typeof EnrolmentService> = { enrol: access('create', 'joins') };
  server
    .authenticatedBy((token) => holderOfJoinToken(store, token))
    .add(EnrolmentService, enrolmentNeeds, {
      async enrol(request, { caller }) {
        requireDoor();
        // Machines that share a token would otherwise keep undoing each other's count.
        await inTurn(() => enrol(request, caller.tokenId));
        await settlesWithin(TELL_WAIT_MS, doorkeeper.get().tell());
        return {};
      },
    });

  const uplinkNeeds: Needs<typeof UplinkService> = {
    getUplink: access('get', 'nodes/uplink'),
  };
  server.add(UplinkService, uplinkNeeds, {
    async getUplink({ version }, { caller }) {
      const subject = nodeNameOf(caller);
      checkNodeSkew(subject, version);
      const [entry] = await store.get([{ collection: CREDENTIALS, key: caller.tokenId }]);
      const stored = entry && fromBinary(CredentialSchema, entry.value);
      if (!stored?.busSigner) throw new BerthError('PermissionDenied', `${subject} was not enrolled by a join token`);
      const { jwt, seed } = (await natsOperator()).nodeCredential(subject, stored.subjectUid);
      return { gateways: gateways.all(), authority, busJwt: jwt, busSeed: seed };
    },
  });

  return {
    start(term) {
      if (!bus.natsAdmin) return;
      term.addRunnable('gateways', gateways.run);
      doorkeeper.set(term, startDoorkeeper(term, bus.natsAdmin, store));
    },
    joinTokenFor(bearer) {
      requireDoor();
      const addresses = gateways.all().apiAddresses.join();
      return formatJoinToken({ addresses, fingerprint: fingerprintOf(authority), bearer });
    },
  };
}
