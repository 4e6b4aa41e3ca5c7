import { randomBytes } from 'node:crypto';
import { EnrolmentService } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { BerthError, type ErrorCode, hasCode, messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { idOfJoinToken, type JoinToken } from '../../../libs/transport/trust/join-token.ts';
import { fetchAuthority, fingerprintOf } from '../../../libs/transport/trust/pinning.ts';
import { type Enrolled, type Enrolment, readEnrolment, saveEnrolment, type Uplink } from './enrolment-file.ts';
import { JOIN_RETRY, joiningNode, ownNodeName } from './join.ts';
import { fetchUplink } from './uplink.ts';

/** How long a machine that is cut off waits to learn whether it needs the join token that it was started with. */
const STILL_ENROLLED_TIMEOUT_MS = 3_000;
const TRANSIENT_CODES: readonly ErrorCode[] = ['Unavailable', 'DeadlineExceeded', 'Aborted', 'Cancelled'];

export interface EnrolOptions {
  readonly home: string;
  readonly log: Logger;
  readonly joinToken?: JoinToken;
  /** Empty for the name it joined under, or else the host name. */
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
}

/** Nothing secret is sent before the server has shown the CA that the token pins. */
async function requestUplink(joinToken: JoinToken, { name, labels, token }: Enrolment): Promise<Uplink> {
  const { addresses: address, fingerprint, bearer } = joinToken;
  const ca = await fetchAuthority(address, fingerprint);
  const channel = createChannel({ address, token, ca });
  const known = { apiAddresses: address.split(','), busUrls: [] };
  // An earlier try may have got through, and its join token have been revoked since.
  return fetchUplink(channel, known)
    .catch(async (error) => {
      if (!hasCode(error, 'Unauthenticated')) throw error;
      const request = { node: joiningNode(name, labels), nodeToken: token };
      await createClient(EnrolmentService, channel).enrol(request, { token: bearer });
      return fetchUplink(channel, known);
    })
    .finally(() => channel.close());
}

/** Keeps trying while the API cannot answer, and fails if it refuses. */
async function join({ home, log }: EnrolOptions, joinToken: JoinToken, pending: Enrolment): Promise<Enrolled> {
  await saveEnrolment(home, pending);
  for (let failures = 1; ; failures++) {
    try {
      const uplink = await requestUplink(joinToken, pending);
      const enrolled = { ...pending, joinTokenId: idOfJoinToken(joinToken), uplink };
      await saveEnrolment(home, enrolled);
      return enrolled;
    } catch (cause) {
      if (!(cause instanceof BerthError)) throw cause;
      if (!TRANSIENT_CODES.includes(cause.code)) {
        throw new BerthError(cause.code, `${pending.name} cannot join: ${cause.message}`, { cause });
      }
      const delayMs = backoffMs(failures, JOIN_RETRY);
      const isWorthWarning = cause.code !== 'Aborted' && (failures === 1 || delayMs === JOIN_RETRY.maxMs);
      log[isWorthWarning ? 'warn' : 'debug']({ reason: cause.message }, 'cannot join yet');
      await sleep(delayMs);
    }
  }
}

function newEnrolment(name: string, { labels }: EnrolOptions): Enrolment {
  const token = `node/${name}:${randomBytes(32).toString('base64url')}`;
  return { name, token, labels };
}

function isRevoked({ token, uplink }: Enrolled): Promise<boolean> {
  const channel = createChannel({ address: uplink.apiAddresses.join(), token, ca: uplink.authority });
  return fetchUplink(channel, uplink, { timeoutMs: STILL_ENROLLED_TIMEOUT_MS })
    .then(() => false)
    .catch((error) => hasCode(error, 'Unauthenticated'))
    .finally(() => channel.close());
}

/** Continues with a saved enrolment. The join token is used only if the cluster no longer knows the node. */
async function resume(options: EnrolOptions, saved: Enrolled): Promise<Enrolled> {
  const { home, log, joinToken, name, labels } = options;
  if (name !== '' && name !== saved.name) {
    refuse(`${home} has joined as ${saved.name}; to be ${name} as well, use another BERTH_HOME`);
  }
  if (joinToken && joinToken.fingerprint !== fingerprintOf(saved.uplink.authority)) {
    refuse(`${home} belongs to another cluster than the join token; use another BERTH_HOME`);
  }
  const known = [...new Set([...saved.uplink.apiAddresses, ...(joinToken?.addresses.split(',') ?? [])])];
  const resumed = { ...saved, uplink: { ...saved.uplink, apiAddresses: known } };
  if (!joinToken || !(await isRevoked(resumed))) {
    if (Object.entries(labels).some(([key, value]) => saved.labels[key] !== value)) {
      log.warn('--node-label counts only when joining; use "berth node label"');
    }
    return resumed;
  }
  // The uplink stays in the file, so that the machine still boots if it dies before it hears the answer.
  const pending = { ...resumed, ...newEnrolment(saved.name, options) };
  return join(options, joinToken, pending).catch(async (error) => {
    // The old token may yet be honoured again, as after a restore.
    await saveEnrolment(home, saved);
    // A system service restarts with its original token, and must go on managing its pods even if that is refused.
    if (idOfJoinToken(joinToken) !== saved.joinTokenId) throw error;
    log.error(messageOf(error));
    return resumed;
  });
}

/** The machine's enrolment: the saved one, which needs no server, or a new one for the join token. */
export async function openEnrolment(options: EnrolOptions): Promise<Enrolled> {
  const { home, joinToken } = options;
  const saved = await readEnrolment(home);
  if (saved?.uplink) return resume(options, { ...saved, uplink: saved.uplink });
  if (!joinToken) {
    refuse(`${home} has joined no cluster; give --join a token from "berth token create --join"`);
  }
  const name = options.name || ownNodeName();
  const pending = newEnrolment(name, options);
  return join(options, joinToken, saved?.name === name ? { ...pending, token: saved.token } : pending);
}
