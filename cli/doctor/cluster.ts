import { once } from 'node:events';
import { connect as dial } from 'node:net';
import { DiagnosisService } from '../../gen/berth/v1/diagnosis_service_pb.ts';
import { type TokenInfo, TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { type BerthClient, connect, findCluster } from '../../libs/client/client.ts';
import { CLOCK_SKEW_MAX_MS, describeSkew, type Finding, findingsOf } from '../../libs/diagnosis/findings.ts';
import { BerthError, errnoOf, hasCode, messageOf } from '../../libs/errors/berth-error.ts';
import { type Endpoint, formatEndpoint, parseEndpoints } from '../../libs/rpc/address.ts';
import { createClient } from '../../libs/rpc/client.ts';
import { packageVersion } from '../../libs/service/version.ts';

const DIAGNOSIS_TIMEOUT_MS = 30_000;
const TOKEN_WARNING_MS = 3 * 86_400_000;
const api = findingsOf('api');
const token = findingsOf('token');

export interface ClusterReport {
  /** Whether Berth is there, well or not. */
  readonly answered: boolean;
  readonly findings: readonly Finding[];
}

/** Why no connection can be made, if so. */
async function knock(endpoint: Endpoint, timeoutMs: number): Promise<string[]> {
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

/** For a first call that failed, to a port that takes connections. */
function explain(error: unknown, address: string): Finding {
  const message = messageOf(error);
  if (hasCode(error, 'Unauthenticated', 'PermissionDenied')) {
    return token.failure(message, 'get another with "berth token create", and pass it to "berth login" or BERTH_TOKEN');
  }
  if (/certificate|TLS|SSL/.test(message)) {
    return findingsOf('tls').failure(
      message,
      'see that this is the right cluster, and use its ca.crt as BERTH_CA or with "berth login"',
    );
  }
  if (hasCode(error, 'DeadlineExceeded') || message.includes('storage')) {
    const fix = "see that storage, its store and NATS are running, and api's /readyz; pods run on meanwhile";
    return api.failure(`${address} takes connections, but did not check the token in time, which takes storage`, fix);
  }
  return api.failure(
    `what listens at ${address} does not answer as Berth: ${message}`,
    'check the address, and whether it needs TLS',
  );
}

function judgeToken({ subject, scope, expiryTimestamp }: TokenInfo): Finding {
  const holder = `${subject}, ${scope ? `of tenant ${scope.tenant}` : 'an administrator'}`;
  if (!(Date.parse(expiryTimestamp) - Date.now() < TOKEN_WARNING_MS)) return token.ok(holder);
  return token.warning(`${holder}; it expires at ${expiryTimestamp}`, 'get another with "berth token create"');
}

async function diagnose({ channel }: BerthClient): Promise<Finding[]> {
  const [clock, versions] = [findingsOf('clock'), findingsOf('version')];
  try {
    const { findings, version, time } = await createClient(DiagnosisService, channel).diagnose(
      {},
      { timeoutMs: DIAGNOSIS_TIMEOUT_MS },
    );
    const aheadMs = Date.now() - Date.parse(time);
    return [
      version === packageVersion()
        ? versions.ok(version)
        : versions.warning(
            `this is ${packageVersion()}, and the cluster runs ${version}`,
            `install berth-cluster@${version}`,
          ),
      Math.abs(aheadMs) > CLOCK_SKEW_MAX_MS
        ? clock.warning(
            `this machine is ${describeSkew(aheadMs)}`,
            'run a time service, such as chrony, here and on the servers',
          )
        : clock.ok("agrees with this machine's"),
      ...findings.map(({ check, status, message, fix }) => ({ check, status, message, fix })),
    ];
  } catch (error) {
    if (hasCode(error, 'PermissionDenied')) return [api.note("the other checks need an administrator's token")];
    return [api.failure(`it could not look itself over: ${messageOf(error)}`, "see api's log")];
  }
}

async function examine(timeoutMs: number): Promise<ClusterReport> {
  const { address } = await findCluster({});
  const endpoints = parseEndpoints(address);
  const closed = (await Promise.all(endpoints.map((endpoint) => knock(endpoint, timeoutMs)))).flat();
  const fix = 'start it with "berth up" or "berth serve api", or check the address and any firewall';
  if (closed.length === endpoints.length)
    return { answered: false, findings: closed.map((why) => api.failure(why, fix)) };

  const findings = closed.map((why) => api.warning(why, fix));
  const client = await connect();
  try {
    const { info } = await createClient(TokenService, client.channel).getIdentity({}, { timeoutMs });
    findings.push(
      api.ok(`answers at ${address}, ${endpoints.some(({ secure }) => secure) ? 'over TLS' : 'on loopback'}`),
    );
    return {
      answered: true,
      findings: [...findings, ...(info ? [judgeToken(info)] : []), ...(await diagnose(client))],
    };
  } catch (error) {
    return { answered: true, findings: [...findings, explain(error, address)] };
  } finally {
    client.close();
  }
}

export async function checkCluster(timeoutMs: number): Promise<ClusterReport> {
  try {
    return await examine(timeoutMs);
  } catch (error) {
    if (!(error instanceof BerthError) && errnoOf(error) === undefined) throw error;
    const message = messageOf(error);
    const isUnset = message.startsWith('no cluster is set up') && !process.env.BERTH_ADDRESS;
    const finding = isUnset
      ? api.note('no cluster is set up here', 'start one with "berth up", or reach one with "berth login"')
      : api.failure(message, 'check BERTH_ADDRESS, BERTH_TOKEN and BERTH_CA, or run "berth login" again');
    return { answered: false, findings: [finding] };
  }
}
