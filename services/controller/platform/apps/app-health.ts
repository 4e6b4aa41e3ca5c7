import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import type { Deployment } from '../../../../gen/berth/v1/workload_pb.ts';
import { appNames, PROCESS_LABEL, WEB } from '../../../../libs/model/apps/names.ts';
import { isUnderWay, numberOf, phaseOf, withAppStatus } from '../../../../libs/model/apps/releases.ts';
import {
  asCondition,
  degraded,
  failed,
  type Health,
  healthy,
  inPart,
  worstOf,
} from '../../../../libs/model/health/health.ts';
import { claimHealth } from '../../../../libs/model/health/storage-health.ts';
import { rollingHealth } from '../../../../libs/model/health/workload-health.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, withCondition } from '../../../../libs/model/resources/metadata.ts';
import { replicasOf } from '../../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { startReconciler } from '../../reconcile/reconciler.ts';
import type { AppContext } from './app-context.ts';

const processOf = ({ spec }: Deployment): string => spec?.selector?.matchLabels[PROCESS_LABEL] ?? '';
const hasReadyPod = ({ status }: Deployment): boolean => (status?.readyReplicas ?? 0) > 0;

function beforeFirstRelease(context: AppContext, app: App): Health {
  const [latest] = context.releasesOf(app);
  if (latest && phaseOf(latest) === 'Failed') return failed(`v${numberOf(latest)}: ${latest.status?.message}`);
  return healthy(latest && isUnderWay(latest) ? 'Deploying' : 'NotDeployed');
}

/** An app has failed when `web` has, or, with no `web`, when every process has. Any other failure only degrades it. */
export function healthOfProcesses(deployments: readonly Deployment[]): Health {
  const wanted = deployments.filter((each) => replicasOf(each) > 0);
  const web = wanted.filter((each) => processOf(each) === WEB);
  const vital = web.length > 0 ? web : wanted;
  const troubleIn = (some: readonly Deployment[]): Health | undefined =>
    worstOf(some.map((each) => each.status && inPart(processOf(each), rollingHealth(each))));
  if (!vital.some(hasReadyPod)) return troubleIn(vital) ?? healthy(vital.length > 0 ? 'Starting' : 'Stopped');
  const trouble = troubleIn(wanted);
  return trouble ? degraded(trouble.why) : healthy(web.length > 0 ? 'Serving' : 'Running');
}

function healthOfApp(context: AppContext, app: App): Health {
  if (!app.status?.currentRelease) return beforeFirstRelease(context, app);
  const processes = healthOfProcesses(context.deploymentsOf(app));
  const name = appNames.claim(metaOf(app).name);
  const claim = app.spec?.storage && context.sibling(app, kinds.PersistentVolumeClaim, name);
  const ofClaim = claim?.status && claimHealth(claim);
  if (!ofClaim || ofClaim.state === 'healthy' || processes.state !== 'healthy') return processes;
  return degraded(`claim ${name}: ${ofClaim.why}`);
}

/** Writes each app's Healthy condition from its releases, its processes and its volume. */
export function startAppHealth(term: Term, context: AppContext): void {
  const queue = startReconciler(term, context, {
    kind: kinds.App,
    reconcile(app) {
      const conditions = withCondition(app.status?.conditions, asCondition(healthOfApp(context, app)));
      return { next: withAppStatus(app, { conditions }) };
    },
  });
  context.requeueOn(queue, kinds.Release, kinds.Deployment, kinds.PersistentVolumeClaim);
}
