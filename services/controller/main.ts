import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { startEventRecorder } from '../../libs/model/resources/event-recorder.ts';
import { DELIVERY_ROLE } from '../../libs/transport/commands/protocol.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import { announceLeader, createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import {
  electionFor,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/transport/service/service.ts';
import { createRestoreHold, readRestore } from '../../libs/transport/store/restores.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { startAutoscalerController } from './autoscaling/autoscaler-controller.ts';
import { startBackupController } from './backups/backup-controller.ts';
import { startPolicyController } from './backups/policies/policy-controller.ts';
import { createCaches } from './caches.ts';
import { startExpiry } from './cleanup/expiry.ts';
import { startNamespaceCleanup } from './cleanup/namespaces.ts';
import { startOwnerCleanup } from './cleanup/owners.ts';
import { startRestoreSecretCleanup } from './cleanup/restore-secrets.ts';
import { type ControllerContext, recordingWith } from './context.ts';
import { reportClusterMetrics } from './diagnosis/cluster-metrics.ts';
import { serveDiagnosis } from './diagnosis/diagnosis-service.ts';
import { startDisruptions } from './disruption/disruptions.ts';
import { startDrain } from './drain/drain.ts';
import { startSubnetController } from './network/subnet-controller.ts';
import { startLostPods } from './nodes/lost-pods.ts';
import { type NodeSilence, startNodeController } from './nodes/node-controller.ts';
import { startTaintEviction } from './nodes/taint-eviction.ts';
import { startAddonController } from './platform/addons/addon-controller.ts';
import { startLinkController } from './platform/addons/link-controller.ts';
import { createAppContext } from './platform/apps/app-context.ts';
import { startAppController } from './platform/apps/app-controller.ts';
import { startAppHealth } from './platform/apps/app-health.ts';
import { serveOneOffs } from './platform/apps/one-off-service.ts';
import { startBuildController } from './platform/releases/build-controller.ts';
import { startConfigController } from './platform/releases/config-controller.ts';
import { startDeployController } from './platform/releases/deploy-controller.ts';
import { startQuotaController } from './platform/tenants/quota-controller.ts';
import { startSizingController } from './platform/tenants/sizing-controller.ts';
import { createCommit } from './reconcile/commit.ts';
import { serveRoutes, startRouteController } from './routes/route-controller.ts';
import type { settings as settingsTable } from './settings.ts';
import { startDefaultClass } from './volumes/default-class.ts';
import { startMoveController } from './volumes/moves/move-controller.ts';
import { startNodeStorageSync } from './volumes/node-storage.ts';
import { startPodClaims } from './volumes/pod-claims.ts';
import { startReplicaController } from './volumes/replicas/replica-controller.ts';
import { serveReplicas } from './volumes/replicas/replica-service.ts';
import { createStorageContext } from './volumes/storage-context.ts';
import { startVolumeController } from './volumes/volume-controller.ts';
import { startDaemonSetController } from './workloads/daemon-set-controller.ts';
import { startDeploymentController } from './workloads/deployments/deployment-controller.ts';
import { startCronJobController } from './workloads/jobs/cron-job-controller.ts';
import { startJobController } from './workloads/jobs/job-controller.ts';
import { startStatefulSetController } from './workloads/stateful-set-controller.ts';
import { serveWorkloads } from './workloads/workload-service.ts';

const ROLE = 'controller';

export async function start(
  service: ServiceContext,
  settings: ValuesOf<typeof settingsTable>,
): Promise<RunningService> {
  const { bus, log } = service;
  const store = connectStore(service);
  const caches = createCaches(store, bus);
  const server = createRpcServer(service);
  const hold = createRestoreHold(store);
  const routes = serveRoutes(server, servicesOnly(service));
  const oneOffs = serveOneOffs(server, hold.guard(servicesOnly(service)));
  const workloadCalls = serveWorkloads(server, hold.guard(servicesOnly(service)));
  const replicas = serveReplicas(server, servicesOnly(service), hold);
  const diagnosis = serveDiagnosis(server, servicesOnly(service));
  const address = await server.listen(service.host, 0);
  const delivery = createLeaderChannel(service, DELIVERY_ROLE);

  function startControllers(term: Term, context: ControllerContext, silence: NodeSilence, epochStart: bigint): void {
    startDeploymentController(term, context);
    startStatefulSetController(term, context);
    startDaemonSetController(term, context);
    startJobController(term, context);
    startCronJobController(term, context);
    startAutoscalerController(term, context);

    startLostPods(term, context, silence);
    startTaintEviction(term, context);
    const disruptions = startDisruptions(term, context);

    const storage = createStorageContext(term, context, service);
    startVolumeController(term, storage);
    replicas.failovers.set(term, startReplicaController(term, { ...storage, silence, epochStart }));
    startPodClaims(term, storage);
    startBackupController(term, storage);
    startPolicyController(term, storage);
    startDefaultClass(term, context);
    const drain = startDrain(term, startMoveController(term, storage, disruptions));
    workloadCalls.set(term, { context, disruptions, drain });

    const apps = createAppContext(term, context);
    oneOffs.set(term, apps);
    startAppController(term, apps);
    startConfigController(term, apps);
    startBuildController(term, apps);
    startDeployController(term, apps);
    startAppHealth(term, apps);
    startQuotaController(term, context);
    startSizingController(term, context);
    startAddonController(term, context);
    startLinkController(term, context);

    startOwnerCleanup(term, context);
    startRestoreSecretCleanup(term, context);
    startNamespaceCleanup(term, context);
    startExpiry(term, context);
  }

  const manager = createManager({
    log,
    election: electionFor(ROLE, store, service),
    caches: caches.all,
    commands: { channel: delivery, sender: ROLE },
    async setup(term) {
      const commit = createCommit(term, store, caches);
      const record = recordingWith(startEventRecorder(term, store, ROLE));
      const context: ControllerContext = { ...caches, bus, store, settings, commit, record };
      // Node status, disks, subnets and routes only mirror the nodes, so they run during a restore hold, which needs them.
      const silence = startNodeController(term, context);
      startNodeStorageSync(term, context);
      startSubnetController(term, context);
      routes.set(term, startRouteController(term, context));
      const epochStart = (await readRestore(store))?.epochStart ?? 0n;
      await hold.afterRelease(term, caches.all, (released) => startControllers(released, context, silence, epochStart));
      reportClusterMetrics(term, caches);
      diagnosis.set(term, caches);
      replicas.copies.set(term, caches);
      announceLeader(bus, { role: ROLE, address, term: term.id, signal: term.signal });
    },
  });
  manager.run();
  server.reportHealth(manager.health);

  return {
    ready: manager.leading,
    health: manager.health,
    async close() {
      await manager.close();
      await server.close();
      delivery.close();
      store.close();
    },
  };
}
