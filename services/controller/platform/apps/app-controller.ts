import { create } from '@bufbuild/protobuf';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { SecretSchema } from '../../../../gen/berth/v1/config_pb.ts';
import { type Ingress, IngressSchema, ServiceSchema } from '../../../../gen/berth/v1/network_pb.ts';
import { PersistentVolumeClaimSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import { APP_LABEL, appNames, PROCESS_LABEL, WEB } from '../../../../libs/model/apps/names.ts';
import { ownedMetadata, withAppStatus } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import {
  findCondition,
  isOwnedBy,
  metaOf,
  siblingKey,
  withCondition,
} from '../../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { createTaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { ensure } from '../../reconcile/ensure.ts';
import { type ReconcileResult, startReconciler } from '../../reconcile/reconciler.ts';
import { allocatorFor } from '../../routes/cluster-ips.ts';
import { ensureClaim } from '../ensure-claim.ts';
import { type AppContext, accessSecret } from './app-context.ts';
import { whyHostIsRefused } from './hosts.ts';

/** An app can be blocked by someone else's object, whose removal is not watched, so it is retried. */
const BLOCKED_RETRY_MS = 2_000;
const TLS_SUFFIX = appNames.tls('');

function chooseHosts(context: AppContext, app: App): { hosts: string[]; obstacles: string[] } {
  const { namespace, name } = metaOf(app);
  const { appDomain } = context.settings;
  const defaultHost = appDomain && `${name}-${namespace}.${appDomain}`;
  const routes = ({ spec }: Ingress, host: string): boolean => Boolean(spec?.rules.some((rule) => rule.host === host));
  const ours = context.sibling(app, kinds.Ingress, name);
  const rivalFor = (host: string): string | undefined => {
    // First come, first served: a host that the app has is never given up to a later Ingress.
    if (ours && isOwnedBy(ours, app) && routes(ours, host)) return undefined;
    const rival = [...context.informer(kinds.Ingress).items.values()].find((each) => routes(each, host));
    return rival && (metaOf(rival).namespace === namespace ? `Ingress ${metaOf(rival).name}` : 'another namespace');
  };
  const domains = context.informer(kinds.Domain).items;
  const rules = { namespace, rivalFor, needsDomain: context.belongsToTenant(app), domains };
  const wanted = [...new Set([defaultHost, ...(app.spec?.domains ?? [])].filter(Boolean))];
  const obstacles = wanted.map((host) => whyHostIsRefused(host, host === defaultHost, rules));
  return { hosts: wanted.filter((_, index) => !obstacles[index]), obstacles: obstacles.flatMap((each) => each ?? []) };
}

function ensureIngress(context: AppContext, app: App, hosts: readonly string[]): Transaction {
  const { name } = metaOf(app);
  const existing = context.sibling(app, kinds.Ingress, name);
  if (hosts.length === 0) return existing && isOwnedBy(existing, app) ? [removeObject(existing)] : [];
  const paths = [{ path: '/', pathType: 'Prefix', backend: { service: { name, port: { name: 'http' } } } }];
  const rules = hosts.map((host) => ({ host, http: { paths } }));
  const tlsSecret = appNames.tls(name);
  const tls = context.sibling(app, kinds.Secret, tlsSecret) ? [{ hosts: [...hosts], secretName: tlsSecret }] : [];
  return ensure(create(IngressSchema, { metadata: ownedMetadata(app, name), spec: { rules, tls } }), existing, app);
}

/** The claim has no owner, so it outlives the app, and an app of the same name finds its data again. */
function ensureVolume(context: AppContext, app: App): Transaction {
  const { size, storageClassName, copies } = app.spec?.storage ?? {};
  const storage = app.spec?.storage && (size || app.status?.allocation?.storageSize);
  if (!storage) return [];
  const name = appNames.claim(metaOf(app).name);
  const wanted = create(PersistentVolumeClaimSchema, {
    metadata: { ...ownedMetadata(app, name), ownerReferences: [] },
    spec: {
      accessModes: ['ReadWriteOnce'],
      storageClassName: storageClassName || undefined,
      resources: { requests: { storage } },
    },
  });
  return ensureClaim(wanted, context.sibling(app, kinds.PersistentVolumeClaim, name), copies);
}

function ensureSecrets(context: AppContext, app: App): Transaction {
  const [config, slugs] = [appNames.config(metaOf(app).name), appNames.slugToken(metaOf(app).name)];
  const empty = create(SecretSchema, { metadata: ownedMetadata(app, config) });
  return [
    ...(context.sibling(app, kinds.Secret, config) ? [] : ensure(empty, undefined, app)),
    ...ensure(accessSecret(context, app, slugs), context.sibling(app, kinds.Secret, slugs), app),
  ];
}

function reconcile(context: AppContext, app: App): ReconcileResult<App> {
  const { name } = metaOf(app);
  const service = context.sibling(app, kinds.Service, name);
  const foreign = service !== undefined && !isOwnedBy(service, app);
  const { hosts, obstacles } = foreign
    ? { hosts: [], obstacles: [`Service ${name} exists and belongs to something else`] }
    : chooseHosts(context, app);
  const refusals: string[] = [];
  const ensurers = [ensureSecrets, ensureVolume, () => ensureIngress(context, app, hosts)];
  const transactions = ensurers.map((ensurer) => {
    try {
      return ensurer(context, app);
    } catch (error) {
      if (!hasCode(error, 'FailedPrecondition')) throw error;
      refusals.push(error.message);
      return [];
    }
  });

  const checks = [
    { type: 'Routed', reason: 'RouteError', message: obstacles.join('; ') },
    { type: 'Provisioned', reason: 'ProvisionError', message: refusals.join('; ') },
  ];
  const before = app.status?.conditions ?? [];
  const conditions = checks.reduce(
    (all, each) =>
      withCondition(all, each.message ? { ...each, status: 'False' } : { type: each.type, status: 'True' }),
    before,
  );
  const troubles = checks.filter(({ message }) => message !== '');
  return {
    transactions,
    next: withAppStatus(app, { hosts, conditions, observedGeneration: metaOf(app).generation }),
    events: troubles
      .filter(({ type, message }) => findCondition(before, type)?.message !== message)
      .map(({ reason, message }) => ({ type: 'Warning', reason, message })),
    requeueAfterMs: troubles.length > 0 ? BLOCKED_RETRY_MS : Infinity,
  };
}

/** Runs in its own queue with one worker, since it reads the store and two port assignments would conflict. */
async function createService(context: AppContext, app: App): Promise<boolean> {
  const { name } = metaOf(app);
  const service = create(ServiceSchema, {
    metadata: ownedMetadata(app, name),
    spec: {
      selector: { [APP_LABEL]: name, [PROCESS_LABEL]: WEB },
      ports: [{ name: 'http', protocol: 'TCP', port: 80, targetPort: 'http' }],
    },
  });
  const allocator = await allocatorFor(context);
  await allocator.assign(service, undefined);
  return context.commit([[allocator.guard, ...ensure(service, undefined, app)]]);
}

/** Gives each app its Secrets, Service, host names and volume. Owner clean-up removes all but the volume with it. */
export function startAppController(term: Term, context: AppContext): void {
  const apps = context.informer(kinds.App);
  const services = createTaskQueue({
    log: term.log.child({ controller: 'app services' }),
    async handle(key) {
      const app = apps.items.get(key);
      if (app && !context.informer(kinds.Service).items.has(key) && !(await createService(context, app)))
        services.add(key);
    },
  });
  term.addRunnable('app services', services);
  const queue = startReconciler(term, context, {
    kind: kinds.App,
    reconcile(app) {
      services.add(siblingKey(app, metaOf(app).name));
      return reconcile(context, app);
    },
  });
  const requeueAll = (): void => {
    for (const key of apps.items.keys()) queue.add(key);
  };
  context.requeueOn(queue, kinds.Secret, kinds.Service, kinds.Ingress, kinds.PersistentVolumeClaim);
  context.informer(kinds.Domain).onChange(requeueAll, term.signal);
  context.informer(kinds.Secret).onChange((key) => {
    if (key.endsWith(TLS_SUFFIX)) queue.add(key.slice(0, -TLS_SUFFIX.length));
  }, term.signal);
  context.onApiUrlsChange(requeueAll);
}
