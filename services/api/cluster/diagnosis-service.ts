import { DiagnosisService } from '../../../gen/berth/v1/diagnosis_service_pb.ts';
import { hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import {
  certificateFindings,
  type DoctorFinding,
  findingsOf,
  versionFindings,
} from '../../../libs/transport/service/doctor-findings.ts';
import type { ServiceContext } from '../../../libs/transport/service/service.ts';
import { put } from '../../../libs/transport/store/operations.ts';
import { isHeld, readRestore } from '../../../libs/transport/store/restores.ts';
import { access } from '../auth/access.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { describeServers } from './servers/server-service.ts';

const LEADER_TIMEOUT_MS = 2_000;
const CONTROLLER_TIMEOUT_MS = 5_000;
const PROBE = { collection: 'diagnosis', key: 'probe' };

/** What stops while each elected service has no leader. */
const WITHOUT_LEADER = {
  storage: 'nothing can be read or changed',
  controller: 'workloads, nodes and routes are not kept up',
  'pod-source': 'no pod is bound, and no status is stored',
  'scheduler-offer': 'no pod is placed',
  'storage-extender': 'claims without a pod are not bound',
  'command-delivery': 'operations and volume moves wait',
};

async function missingLeaders({ bus }: Api): Promise<Map<string, string>> {
  const missing = new Map(Object.entries(WITHOUT_LEADER));
  const ask = (role: string) => bus.request(subjects.leader(role), new Uint8Array(), { timeoutMs: LEADER_TIMEOUT_MS });
  await Promise.allSettled([...missing.keys()].map((role) => ask(role).then(() => missing.delete(role))));
  return missing;
}

async function askController(api: Api): Promise<DoctorFinding[]> {
  try {
    const controller = createClient(DiagnosisService, api.channelTo('controller'));
    const { findings, version } = await controller.diagnose({}, { timeoutMs: CONTROLLER_TIMEOUT_MS });
    return [...versionFindings('versions', 'api', [['the controller', version]]), ...findings];
  } catch (error) {
    const fix = "see that api can reach the controller's --host, and that both have the same keys";
    return [findingsOf('leaders').failure(`the controller does not answer: ${messageOf(error)}`, fix)];
  }
}

async function checkServers(api: Api): Promise<DoctorFinding[]> {
  const { ok, warning, failure } = findingsOf('servers');
  const servers = await describeServers(api);
  if (servers.length === 0) return [];
  const absent = servers
    .filter(({ state }) => state !== 'Up')
    .map(({ name, state }) => {
      const fix = `start it, or if it is gone for good, "berth server remove ${name}"`;
      return state === 'Down' ? failure(`${name} is down`, fix) : warning(`${name} has not finished joining`, fix);
    });
  const versions = servers.map(({ name, version }): [string, string] => [name, version]);
  const presence = absent.length > 0 ? absent : [ok(`${servers.length} up`)];
  return [...presence, ...versionFindings('versions', 'this server', versions)];
}

async function checkServices(api: Api): Promise<DoctorFinding[]> {
  const [bus, leaders] = [findingsOf('bus'), findingsOf('leaders')];
  const unchecked = findingsOf('objects').note('nodes, disks and pods were not looked at, which takes the controller');
  if (!api.bus.isConnected()) {
    const fix = 'start nats-server, or mend the network to it; pods run on meanwhile';
    return [bus.failure('api cannot reach NATS', fix), unchecked];
  }
  const [missing, servers] = await Promise.all([missingLeaders(api), checkServers(api)]);
  const failures = [...missing].map(([role, effect]) =>
    leaders.failure(`${role} has no leader, so ${effect}`, `start "berth serve ${role}", or see its log and /readyz`),
  );
  return [
    bus.ok('connected'),
    ...servers,
    ...(missing.size > 0 ? failures : [leaders.ok('every service has one')]),
    ...(missing.has('controller') ? [unchecked] : await askController(api)),
  ];
}

/** Only a write shows that writes work. */
async function checkStore({ store }: Api): Promise<DoctorFinding> {
  const { ok, failure } = findingsOf('store');
  try {
    await store.write([put(PROBE, new Uint8Array())]);
    if (!isHeld(await readRestore(store))) return ok('takes writes');
    return failure('the cluster is paused after a restore', 'see "berth restore --status", then --release');
  } catch (error) {
    if (!hasCode(error, 'ResourceExhausted'))
      return failure(`a write failed: ${messageOf(error)}`, "see storage's log");
    return failure(`it is full: ${error.message}`, 'make room; reads and running pods go on meanwhile');
  }
}

/** A store that has just taken a small write may still be too full for others. */
async function askStorage(api: Api, probed: DoctorFinding): Promise<DoctorFinding[]> {
  if (probed.status === 'failure') return [probed];
  const { findings } = await createClient(DiagnosisService, api.channelTo('storage')).diagnose({});
  return findings.length > 0 && probed.status === 'ok' ? findings : [probed, ...findings];
}

function checkCertificates({ keys, identity }: ServiceContext): DoctorFinding[] {
  const renewalFix = "it should have renewed itself; see api's log, and restart it";
  const findings = [
    ...certificateFindings("the cluster's authority", keys.authority.certificate, 'move to a cluster with new keys'),
    ...(identity ? certificateFindings("api's certificate", identity.current().certificate, renewalFix) : []),
  ];
  return findings.length > 0 ? findings : [findingsOf('certificates').ok("the cluster's own are not near expiry")];
}

/** The cluster's side of `berth doctor`. */
export function serveDiagnosis(api: Api, context: ServiceContext): void {
  const needs: Needs<typeof DiagnosisService> = { diagnose: access('get', 'diagnoses') };
  api.server.add(DiagnosisService, needs, {
    async diagnose() {
      const findings = await Promise.all([
        checkStore(api).then((probed) => askStorage(api, probed)),
        checkServices(api),
        checkCertificates(context),
      ]);
      return { findings: findings.flat(), version: packageVersion(), time: new Date().toISOString() };
    },
  });
}
