import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect as dial } from 'node:net';
import { UplinkService } from '../../gen/berth/internal/v1/enrolment_pb.ts';
import { DiagnosisService } from '../../gen/berth/v1/diagnosis_service_pb.ts';
import { type TokenInfo, TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { BerthError, errnoOf, hasCode, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { ConnectionError } from '../../libs/basics/errors/connection-error.ts';
import { type Endpoint, formatEndpoint, parseEndpoints } from '../../libs/basics/net/address.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { LOCAL_CONTEXT } from '../../libs/client/berth/contexts.ts';
import { chosenContext, findCluster } from '../../libs/client/berth/find-cluster.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import {
  CLOCK_SKEW_MAX_MS,
  type DoctorFinding,
  describeSkew,
  findingsOf,
  versionFindings,
} from '../../libs/transport/service/doctor-findings.ts';
import { type Enrolment, readEnrolment } from '../../services/agent/protocol/enrolment-file.ts';

const DIAGNOSIS_TIMEOUT_MS = 30_000;
const TOKEN_WARNING_MS = 3 * 86_400_000;
const START_API = 'start it with "berth up" or "berth serve api", or check the address and any firewall';
const SET_CLOCK = 'run a time service, such as chrony, here and on the servers';
const NEEDS_ADMIN = "the other checks need an administrator's token";
const api = findingsOf('api');
const token = findingsOf('token');

interface ClusterReport {
  /** False when a cluster is yet to be started. */
  readonly exists: boolean;
  readonly findings: readonly DoctorFinding[];
}

/** The reason why a TCP connection fails, or nothing if it succeeds. */
async function connectErrors(endpoint: Endpoint, timeoutMs: number): Promise<string[]> {
  const socket = dial(endpoint.port, endpoint.host);
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(timeoutMs) });
    return [];
  } catch (error) {
    const reasons: Record<string, string> = {
      ECONNREFUSED: 'nothing listens there',
      ENOTFOUND: 'no such host',
      ABORT_ERR: 'no answer',
    };
    return [`cannot connect to ${formatEndpoint(endpoint)}: ${reasons[errnoOf(error) ?? ''] ?? messageOf(error)}`];
  } finally {
    socket.destroy();
  }
}

/** Explains the failure of the first call to an open port. */
function explain(error: unknown, address: string): DoctorFinding {
  const message = messageOf(error);
  if (hasCode(error, 'Unauthenticated', 'PermissionDenied')) {
    return token.failure(message, 'get another with "berth token create", and pass it to "berth login" or BERTH_TOKEN');
  }
  const fault = error instanceof ConnectionError ? error.fault : undefined;
  if (fault === 'tls') {
    const fix = 'see that this is the right cluster, and use its ca.crt as BERTH_CA or with "berth login"';
    return findingsOf('tls').failure(message, fix);
  }
  if (hasCode(error, 'DeadlineExceeded') || (hasCode(error, 'Unavailable') && fault === undefined)) {
    const fix = "see that storage, its store and NATS are running, and api's /readyz; pods run on meanwhile";
    return api.failure(`${address} takes connections, but did not check the token in time, which takes storage`, fix);
  }
  const fix = 'check the address, and whether it needs TLS';
  return api.failure(`what listens at ${address} does not answer as Berth: ${message}`, fix);
}

function tokenFinding({ subject, scope, viewer, expiryTimestamp }: TokenInfo): DoctorFinding {
  const holder = `${subject}, ${scope ? `of tenant ${scope.tenant}` : viewer ? 'a viewer' : 'an administrator'}`;
  if (!(Date.parse(expiryTimestamp) - Date.now() < TOKEN_WARNING_MS)) return token.ok(holder);
  return token.warning(`${holder}; it expires at ${expiryTimestamp}`, 'get another with "berth token create"');
}

async function diagnose({ channel }: BerthClient): Promise<DoctorFinding[]> {
  const [clock, versions] = [findingsOf('clock'), findingsOf('version')];
  try {
    const diagnosis = createClient(DiagnosisService, channel);
    const { findings, version, time } = await diagnosis.diagnose({}, { timeoutMs: DIAGNOSIS_TIMEOUT_MS });
    const skew = versionFindings('version', 'this machine', [['the cluster', version]]);
    const aheadMs = Date.now() - Date.parse(time);
    return [
      ...(skew.length > 0 ? skew : [versions.ok(version)]),
      Math.abs(aheadMs) > CLOCK_SKEW_MAX_MS
        ? clock.warning(`this machine is ${describeSkew(aheadMs)}`, SET_CLOCK)
        : clock.ok("agrees with this machine's"),
      ...findings.map(({ check, status, message, fix }) => ({ check, status, message, fix })),
    ];
  } catch (error) {
    if (hasCode(error, 'PermissionDenied')) return [api.note(NEEDS_ADMIN)];
    return [api.failure(`it could not look itself over: ${messageOf(error)}`, "see api's log")];
  }
}

/** A closed address is a warning while another is open, and a failure if all are closed. */
async function checkOpen(check: typeof api, addresses: string, fix: string, timeoutMs: number) {
  const endpoints = parseEndpoints(addresses);
  const closed = (await Promise.all(endpoints.map((endpoint) => connectErrors(endpoint, timeoutMs)))).flat();
  const isOpen = closed.length < endpoints.length;
  return { isOpen, findings: closed.map((why) => check[isOpen ? 'warning' : 'failure'](why, fix)) };
}

async function checkAsUser(timeoutMs: number): Promise<ClusterReport> {
  const { address } = await findCluster({});
  const { isOpen, findings } = await checkOpen(api, address, START_API, timeoutMs);
  if (!isOpen) return { exists: false, findings };
  const client = await connect();
  try {
    const { info } = await createClient(TokenService, client.channel).getIdentity({}, { timeoutMs });
    const isSecure = parseEndpoints(address).some(({ secure }) => secure);
    findings.push(api.ok(`answers at ${address}, ${isSecure ? 'over TLS' : 'on loopback'}`));
    if (info) findings.push(tokenFinding(info));
    return { exists: true, findings: [...findings, ...(await diagnose(client))] };
  } catch (error) {
    return { exists: true, findings: [...findings, explain(error, address)] };
  } finally {
    client.close();
  }
}

/** Checks that the agent can reach the cluster, on a machine that has joined one and has no user's token. */
async function checkAsNode({ name, uplink, ...node }: Enrolment, timeoutMs: number): Promise<DoctorFinding[]> {
  const joinAgain = 'run "berth agent --join TOKEN" with a new token from "berth token create --join"';
  if (uplink === undefined) return [token.failure(`${name} has not finished joining`, joinAgain)];
  const address = uplink.apiAddresses.join(',');
  const busAddresses = uplink.busUrls.map((url) => new URL(url).host).join(',');
  const bus = findingsOf('bus');
  const [toApi, toBus] = await Promise.all([
    checkOpen(api, address, START_API, timeoutMs),
    checkOpen(bus, busAddresses, 'start nats-server there, or check any firewall', timeoutMs),
  ]);
  const findings = [...toApi.findings, ...toBus.findings, ...(toBus.isOpen ? [bus.ok('takes connections')] : [])];
  if (!toApi.isOpen) return findings;
  const channel = createChannel({ address, token: node.token, ca: uplink.authority });
  try {
    await createClient(UplinkService, channel).getUplink({}, { timeoutMs });
    return [...findings, api.ok(`answers at ${address}, and knows this machine as ${name}`), api.note(NEEDS_ADMIN)];
  } catch (error) {
    const isRefused = hasCode(error, 'Unauthenticated', 'PermissionDenied');
    const why = isRefused ? token.failure(`the cluster no longer knows ${name}`, joinAgain) : explain(error, address);
    return [...findings, why];
  } finally {
    channel.close();
  }
}

/** False if commands would look for a cluster in `home`, and find no address or no token there. */
async function hasClusterAccess(home: string): Promise<boolean> {
  if ((await chosenContext({ home })) !== LOCAL_CONTEXT) return true;
  const hasToken = Boolean(process.env.BERTH_TOKEN) || existsSync(homeFiles.adminToken(home));
  return hasToken && existsSync(homeFiles.address(home));
}

export async function checkCluster(home: string, timeoutMs: number): Promise<ClusterReport> {
  try {
    if (await hasClusterAccess(home)) return await checkAsUser(timeoutMs);
    const enrolment = await readEnrolment(home);
    if (enrolment) return { exists: true, findings: await checkAsNode(enrolment, timeoutMs) };
    const advice = 'start one with "berth up", or reach one with "berth login"';
    return { exists: false, findings: [api.note('no cluster is set up here', advice)] };
  } catch (error) {
    if (!(error instanceof BerthError) && errnoOf(error) === undefined) throw error;
    const fix = 'check BERTH_ADDRESS, BERTH_TOKEN and BERTH_CA, or run "berth login" again';
    return { exists: false, findings: [api.failure(messageOf(error), fix)] };
  }
}
