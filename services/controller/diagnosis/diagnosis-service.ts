import { DiagnosisService } from '../../../gen/berth/v1/diagnosis_service_pb.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { clusterHealth, nodeHealth } from '../../../libs/model/health/fleet-health.ts';
import { waitsForNode } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { restrictionsOf } from '../../../libs/model/routes/annotations.ts';
import { faultyDisksOf } from '../../../libs/model/volumes/disk-faults.ts';
import type { Authenticate, RpcServer } from '../../../libs/transport/rpc/server.ts';
import {
  CLOCK_SKEW_MAX_MS,
  certificateFindings,
  counted,
  type DoctorFinding,
  describeSkew,
  findingsOf,
  someOf,
  versionFindings,
} from '../../../libs/transport/service/doctor-findings.ts';
import { createTermSlot, type TermSlot } from '../../../libs/transport/service/service.ts';
import type { Caches } from '../caches.ts';
import { checkBackupPolicies, checkVolumes, checkWorkloads } from './health-checks.ts';
import { checkConfinement, checkNetwork } from './network-checks.ts';
import { checkDiverged, checkReplicas, checkRestic, checkUnprotected } from './protection-checks.ts';
import { checkVolumeTools } from './volume-tool-checks.ts';

const LONG_WAIT_MS = 5 * 60_000;
/** The most findings of one check, so that a fleet-wide fault still fits on a screen. */
const FINDINGS_MAX = 10;

type Check = (caches: Caches, nowMs: number) => DoctorFinding[];

const checkNodes: Check = ({ informer }) => {
  const { ok, warning, failure } = findingsOf('nodes');
  const nodes = [...informer(kinds.Node).items];
  if (nodes.length === 0) return [warning('there are no nodes', 'enrol one with "berth token create --join"')];
  const silent = nodes.filter(([, node]) => nodeHealth(node).state !== 'healthy').map(([name]) => name);
  if (silent.length === 0) return [ok(`${nodes.length} of ${counted(nodes.length, 'node')} ready`)];
  const fix =
    'start the agent there, and see that it reaches NATS; if a machine is gone for good, "berth delete node NAME", which gives up its volumes';
  return [failure(`no word from ${someOf(silent)}`, fix)];
};

const checkClocks: Check = ({ offers }, nowMs) => {
  const { ok, warning } = findingsOf('node clocks');
  const skewed = [...offers.offers.values()].flatMap(({ node, sentAtMs, receivedAtMs }) => {
    const aheadMs = sentAtMs - (nowMs - (performance.now() - receivedAtMs));
    return sentAtMs > 0 && Math.abs(aheadMs) > CLOCK_SKEW_MAX_MS ? [`${node} is ${describeSkew(aheadMs)}`] : [];
  });
  if (skewed.length === 0) return [ok(`within ${CLOCK_SKEW_MAX_MS / 1000} s of the controller's`)];
  return [warning(someOf(skewed), 'run a time service, such as chrony, on every machine')];
};

const checkVersions: Check = ({ informer }) => {
  const agents = [...informer(kinds.Node).items].flatMap(([name, { status }]) =>
    status?.nodeInfo?.agentVersion ? [[name, status.nodeInfo.agentVersion] as const] : [],
  );
  const findings = versionFindings('node versions', 'the controller', agents);
  return findings.length > 0 ? findings : [findingsOf('node versions').ok(`every agent runs ${packageVersion()}`)];
};

const checkDisks: Check = ({ informer }) => {
  const { ok, failure } = findingsOf('disks');
  const fix = "put the disk back, or take it out of the agent's settings; no volume is placed on it meanwhile";
  const faults = [...informer(kinds.NodeLocalStorage).items].flatMap(([node, disks]) =>
    faultyDisksOf(disks).map(({ name, message }) => failure(`${name} on ${node}: ${message}`, fix)),
  );
  return faults.length > 0 ? faults : [ok('none is missing or faulty')];
};

const checkPods: Check = ({ pods }, nowMs) => {
  const { ok, warning } = findingsOf('pods');
  const waiting = [...pods.pods.values()].filter(
    (pod) => waitsForNode(pod) && nowMs - Date.parse(pod.metadata.creationTimestamp) > LONG_WAIT_MS,
  );
  const [first] = waiting;
  const long = `waited over ${LONG_WAIT_MS / 60_000} minutes for a node`;
  if (first === undefined) return [ok(`none has ${long}`)];
  const fix = `see "berth why ${first.metadata.name} -n ${first.metadata.namespace}"`;
  return [warning(`${someOf(waiting.map(({ key }) => key))} ${long}`, fix)];
};

const checkIngressCertificates: Check = ({ informer }, nowMs) => {
  const used = [...informer(kinds.Ingress).items.values()].flatMap((ingress) =>
    (ingress.spec?.tls ?? []).flatMap(({ secretName: name }) => (name ? keyOf({ ...metaOf(ingress), name }) : [])),
  );
  return [...new Set(used)].flatMap((key) => {
    const pem = informer(kinds.Secret).items.get(key)?.data['tls.crt'];
    const fix = 'apply the Secret with a valid tls.crt and tls.key';
    if (pem) return certificateFindings(`the certificate in Secret ${key}`, pem, fix, nowMs);
    const { failure } = findingsOf('certificates');
    return failure(`an Ingress names Secret ${key}, which is missing or has no tls.crt`, fix);
  });
};

const checkRestrictions: Check = ({ informer }) => {
  const { warning, failure } = findingsOf('routes');
  const fix = 'protect it some other way, and apply it without the annotation';
  return [kinds.Ingress, kinds.Service].flatMap((kind) =>
    [...informer(kind).items].flatMap(([key, object]) =>
      restrictionsOf(object).map(({ annotation, harm, limitsAccess }) =>
        limitsAccess
          ? failure(`${kind.name} ${key} is closed to the outside: without ${annotation}, ${harm}`, fix)
          : warning(`${kind.name} ${key} is served without ${annotation}`, fix),
      ),
    ),
  );
};

const checkAttachedClusters: Check = ({ informer }) =>
  [...informer(kinds.Cluster).items].map(([name, cluster]) => {
    const { ok, note, failure } = findingsOf('attached');
    const { state, why } = clusterHealth(cluster);
    if (state === 'healthy') return ok(`${name} is followed`);
    if (state === 'unknown') return note(`${name} is being attached`);
    return failure(`${name}: ${why}`, `see "berth describe cluster ${name}"`);
  });

const CHECKS = [
  checkNodes,
  checkClocks,
  checkVersions,
  checkNetwork,
  checkConfinement,
  checkDisks,
  checkVolumeTools,
  checkVolumes,
  checkReplicas,
  checkDiverged,
  checkBackupPolicies,
  checkRestic,
  checkUnprotected,
  checkWorkloads,
  checkPods,
  checkIngressCertificates,
  checkRestrictions,
  checkAttachedClusters,
];

function worstOf(findings: DoctorFinding[]): DoctorFinding[] {
  const [first] = findings;
  if (first === undefined || findings.length <= FINDINGS_MAX) return findings;
  const ordered = findings.sort((a, b) => Number(b.status === 'failure') - Number(a.status === 'failure'));
  const rest = findingsOf(first.check).note(`and ${findings.length - FINDINGS_MAX} more`);
  return [...ordered.slice(0, FINDINGS_MAX), rest];
}

export function diagnoseObjects(caches: Caches, nowMs: number): DoctorFinding[] {
  return CHECKS.flatMap((check) => worstOf(check(caches, nowMs)));
}

/** Serves the checks of `berth doctor` that read objects, since the controller has all of them in memory. */
export function serveDiagnosis(server: RpcServer, authenticate: Authenticate<void>): TermSlot<Caches> {
  const leader = createTermSlot<Caches>('controller');
  server.add(DiagnosisService, authenticate, {
    diagnose: () => ({ findings: diagnoseObjects(leader.get(), Date.now()), version: packageVersion() }),
  });
  return leader;
}
