import { type DescMethod, isMessage } from '@bufbuild/protobuf';
import { LogsRequestSchema } from '../../gen/berth/v1/pod_service_pb.ts';
import { createKeyedLimiter } from '../../libs/basics/async/limiter.ts';
import { createDeferred, settlesWithin, untilAborted } from '../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import { writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { readRoutedRanges } from '../../libs/basics/net/machine-routes.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { followPodSource } from '../../libs/client/kubernetes/pod-source-feeds.ts';
import { mergeRanges, withDefaultRanges } from '../../libs/model/network/ranges.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../libs/model/resources/kinds.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import type { Channel } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import { createTermSlot, type RunningService, type ServiceContext } from '../../libs/transport/service/service.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { expiryMsOf } from '../../libs/transport/trust/expiry.ts';
import { createOptionalTls } from '../../libs/transport/trust/optional-tls.ts';
import { createAuditLog } from './audit/audit-log.ts';
import { serveAudit } from './audit/audit-service.ts';
import { createAuthenticator } from './auth/authenticator.ts';
import { createAuthorizer } from './auth/authorizer.ts';
import { guardServer } from './auth/guard.ts';
import { addNonceRoute, createNonce } from './auth/nonce.ts';
import { serveProof } from './auth/proof-service.ts';
import { serveSessions } from './auth/session-service.ts';
import { serveTokens } from './auth/token-service.ts';
import { serveBackups } from './cluster/backup-service.ts';
import { createBackupWriter } from './cluster/backups/backup-file.ts';
import { startBackupRunner } from './cluster/backups/backup-runner.ts';
import { serveCluster } from './cluster/cluster-service.ts';
import { serveDiagnosis } from './cluster/diagnosis-service.ts';
import { serveLeases } from './cluster/lease-service.ts';
import { serveOperations } from './cluster/operation-service.ts';
import { checkNotRemoved, registerServer } from './cluster/servers/membership.ts';
import { serveServers } from './cluster/servers/server-service.ts';
import { serveWorkloads } from './cluster/workload-service.ts';
import type { Api } from './context.ts';
import { serveEnrolment } from './nodes/enrolment.ts';
import { serveNodes } from './nodes/node-service.ts';
import { serveRouters } from './nodes/router-service.ts';
import { serveApps } from './platform/main.ts';
import { ensureFirstObjects, honourAdminToken, warnOfUnusedRanges } from './resources/first-start.ts';
import { createApiCaches } from './resources/reads/cache/caches.ts';
import { serveResources } from './resources/resource-service.ts';
import { type ApiSettings, checkRangeSettings, httpPortOf } from './settings.ts';
import { serveStreams } from './streams/main.ts';
import { addDashboardRoutes } from './transport/http/dashboard-assets.ts';
import { createHttpServer } from './transport/http/server.ts';
import { collectPublicCalls } from './transport/json/public-calls.ts';
import { addJsonRoutes } from './transport/json/routes.ts';

/** Under the second that Kubernetes gives a probe by default. */
const PROBE_TIMEOUT_MS = 800;

/** Waiting for these would be in vain. Their clients ask again, and reach another replica. */
function isEndless({ name }: DescMethod, request: unknown): boolean {
  return name.startsWith('Watch') || (isMessage(request, LogsRequestSchema) && request.follow);
}

/** Every replica serves, so there is no election. */
export async function start(
  context: ServiceContext,
  values: ApiSettings,
): Promise<RunningService & { readonly address: string }> {
  const { port, nodeAnswerTimeout, maxSessions, tokenRecheck } = values;
  const { bus, log, home } = context;
  checkRangeSettings(values);
  const store = connectStore(context);
  const nonce = createNonce(() => http.url());
  const authenticate = createAuthenticator(store, nonce, 'session');
  const audit = createAuditLog({ store, log, maxBytes: values.auditSize });
  const outward = context.allowsPlain ? { ...context, identity: undefined } : context;
  const optionalTls = outward.identity ? undefined : createOptionalTls(context);
  const calls = collectPublicCalls(createRpcServer(outward, { isPublic: true, optionalTls }));
  const { server } = calls;
  const channels = new Map<string, Channel>();
  const running = createTermSlot<Term>('api');
  const caches = createApiCaches({
    feedsOf: (cluster) =>
      cluster === '' ? store : followPodSource(cluster, { bus, log, podSource: api.channelTo('pod-source') }),
    lifetime: () => running.get().signal,
  });
  const authorizer = createAuthorizer(store, caches);
  const api: Api = {
    bus,
    log,
    store,
    server: guardServer(server, { ...authorizer, authenticate, audit, recheckMs: tokenRecheck }),
    authenticate,
    ...authorizer,
    audit,
    caches,
    retries: createKeyedLimiter(1),
    completeRanges: async (given, avoided) =>
      withDefaultRanges(mergeRanges(given, values), [...avoided, ...(await readRoutedRanges())]),
    channelTo(role) {
      const channel = channels.get(role) ?? createLeaderChannel(context, role);
      channels.set(role, channel);
      return channel;
    },
  };

  serveResources(api);
  const enrolment = serveEnrolment(api, { context: outward, settings: values, address: () => address });
  serveTokens(api, enrolment, () => url());
  if (optionalTls) serveProof(api, server, context.keys.authority.certificate);
  serveLeases(api);
  serveNodes(api);
  serveRouters(api);
  serveCluster(api);
  serveAudit(api);
  serveDiagnosis(api, context);
  const { podLogs, broker } = serveStreams(api, {
    address: () => address,
    answerTimeoutMs: nodeAnswerTimeout,
    sessionsMax: maxSessions,
  });
  serveWorkloads(api);
  const http = createHttpServer(outward, optionalTls);
  const apps = serveApps(api, { context, settings: values, http, podLogs });
  serveOperations(api);
  const writeBackupFile = createBackupWriter(api, { keys: context.keys, blobs: apps.blobs });
  serveBackups(api, { writeFile: writeBackupFile, broker });
  const url = (): string => values.apiHttpUrl || http.url();
  serveSessions(api, createAuthenticator(store, nonce, 'link'), url);
  addJsonRoutes(http, { calls, log, url });
  addDashboardRoutes(http, url);
  addNonceRoute(http, nonce);
  serveServers(api, context);
  await server.reflect('berth.v1.');
  const address: string = await server.listen(context.host, port);
  await http.listen(context.host, httpPortOf(values)).catch(async (error) => {
    await server.close();
    throw error;
  });

  const refused = createDeferred<never>();
  refused.promise.catch(() => {});
  const manager = createManager({
    log,
    async setup(term) {
      running.set(term, term);
      enrolment.start(term);
      startBackupRunner(term, api, context, writeBackupFile);
      metrics.certificateExpiry.report(term.signal, () => [
        [expiryMsOf(context.keys.authority.certificate) / 1000, 'authority'],
      ]);
      await ensureFirstObjects(home, api)
        .then(() => context.server && checkNotRemoved(api, context.server))
        .then(() => honourAdminToken(home, store))
        .then(() => warnOfUnusedRanges(api, values))
        .then(() => context.server && registerServer(api, context.server, { home, httpUrl: http.url(), term }))
        .then(() => apps.start(term))
        .catch((error) => {
          // Trying again cannot mend what is wrong with the home folder.
          if (!hasCode(error, 'FailedPrecondition')) throw error;
          refused.reject(error);
          return untilAborted(term.signal);
        });
      if (term.signal.aborted) return;
      await writePrivateFile(homeFiles.authority(home), context.keys.authority.certificate);
      await writePrivateFile(homeFiles.address(home), `${address}\n`);
    },
  });
  manager.run();
  server.reportHealth(manager.health);

  return {
    address,
    ready: () => Promise.race([manager.leading(), refused.promise]),
    health: manager.health,
    async probe() {
      const asked = store.get([{ collection: kinds.Namespace.collection, key: DEFAULT_NAMESPACE }]);
      if (!(await settlesWithin(PROBE_TIMEOUT_MS, asked)))
        throw new BerthError('Unavailable', 'storage does not answer');
      await asked;
    },
    drain: async () => void (await Promise.all([server.drain(isEndless), http.drain()])),
    async close() {
      await Promise.all([server.close(), http.close(), apps.close(), optionalTls?.close()]);
      await audit.close();
      for (const channel of channels.values()) channel.close();
      store.close();
      await manager.close();
    },
  };
}
