import { lookup } from 'node:dns/promises';
import { createServer } from 'node:http';
import { isIPv4 } from 'node:net';
import { join } from 'node:path';
import { CertificateService, RouterService } from '../../gen/berth/internal/v1/routes_pb.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { joinHostPort } from '../../libs/basics/net/address.ts';
import { LOOPBACK, listen, withLoopback } from '../../libs/basics/net/listeners.ts';
import { sourceFor } from '../../libs/basics/net/source-address.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { createBackends } from '../../libs/model/routes/backends.ts';
import { createBalancer } from '../../libs/model/routes/balancer.ts';
import { saveRouterListeners } from '../../libs/model/routes/router-listeners.ts';
import { borrowRoutes, openRoutesCache, type RoutesCache } from '../../libs/model/routes/routes-cache.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import { type AuthoritySource, createChannel } from '../../libs/transport/rpc/channel.ts';
import { type Channel, createClient } from '../../libs/transport/rpc/client.ts';
import type { RunningService, ServiceContext } from '../../libs/transport/service/service.ts';
import { createAnnouncer } from './announcer.ts';
import { admitToName, isInside, isOpenTo } from './clients.ts';
import { openCertificates } from './http/certificates.ts';
import { chooseBackend, compileHostRules } from './http/host-rules.ts';
import { type HttpProxyOptions, proxyHttp, SERVER_OPTIONS } from './http/http-proxy.ts';
import { createHttpsListener } from './http/https-listener.ts';
import { createTraffic } from './http/traffic.ts';
import { createUpstream } from './http/upstream.ts';
import { createReconcileLoop } from './reconcile-loop.ts';
import type { settings } from './settings.ts';
import { createTcpPorts } from './tcp-ports.ts';

const ANNOUNCE_CHECK_MS = 5_000;

interface RouterContext extends Pick<ServiceContext, 'bus' | 'log' | 'home' | 'host' | 'listenHost'> {
  readonly apiAddress: string;
  /** Missing only if the API is in this process. */
  readonly ca?: AuthoritySource;
  /** An administrator's or a node's. */
  readonly token: string;
  /** On an enrolled machine, replaces `apiAddress`, `ca` and `token`. */
  readonly nodeApi?: Channel;
}

export interface RunningRouter extends RunningService {
  readonly httpAddress: string;
  /** For agents in the same process, which then need no copy of their own. */
  readonly routes: RoutesCache;
  /** Missing while no Ingress has TLS. */
  httpsPort(): number | undefined;
}

/** Where a listener at `host` takes IPv4. One that has only an IPv6 address takes it on loopback alone. */
async function ipv4Of(host: string): Promise<string> {
  if (host === '::') return '0.0.0.0';
  const { address } = await lookup(host).catch(() => ({ address: '' }));
  return isIPv4(address) ? address : LOOPBACK;
}

/** Sends HTTP by host name, and TCP by port, to ready pods. One runs on every machine, so there is no election. */
export async function start(context: RouterContext, values: ValuesOf<typeof settings>): Promise<RunningRouter> {
  const { bus, log } = context;
  const { httpPort, httpsPort, routerHost } = values;
  const folder = join(context.home, 'router');
  const outward = routerHost || context.listenHost || context.host;
  const hosts = withLoopback(outward);
  const channel =
    context.nodeApi ?? createChannel({ address: context.apiAddress, token: context.token, ca: context.ca });
  const routes = await openRoutesCache({ bus, channel, file: join(folder, 'routes'), log });
  const certificates = await openCertificates(join(folder, 'certificates'), createClient(CertificateService, channel));

  const { table } = routes;
  const backends = createBackends(routes);
  const balancer = createBalancer();
  let rules = compileHostRules(table.ingresses.values());
  const proxy: HttpProxyOptions = {
    choose: (request) => chooseBackend(request, rules, table.services),
    sees: (client, service) => isOpenTo(service, client) || isInside(table, client),
    admit: (client, service) => admitToName(table, client, service),
    httpsPort: () => https.port(),
    upstream: createUpstream(backends, balancer),
    traffic: createTraffic(),
  };
  async function notePorts(secure: number): Promise<void> {
    const ports = [http.port, secure].filter((port) => port !== 0);
    await saveRouterListeners(context.home, { host: await ipv4Of(outward), ports }).catch((err) =>
      log.warn({ err }, "cannot note the router's ports"),
    );
  }
  const https = createHttpsListener({ table, certificates, proxy, hosts, port: httpsPort, log, onOpen: notePorts });
  const http = await listen(() => proxyHttp(createServer(SERVER_OPTIONS), proxy), hosts, httpPort).catch((error) => {
    channel.close();
    throw error;
  });
  await notePorts(httpsPort);
  const ports = createTcpPorts(table, backends, balancer, outward);

  const portsLoop = createReconcileLoop(ports.reconcile, log);
  const httpsLoop = createReconcileLoop(https.reconcile, log);
  const api = createClient(RouterService, channel);
  const announce = createAnnouncer({
    table,
    api,
    machine: backends.machine,
    sourceFor,
    nowMs: () => performance.now(),
  });
  const announceLoop = createReconcileLoop(announce, log);
  routes.onChange((changed) => {
    if (changed.services) portsLoop.trigger();
    if (changed.network) announceLoop.trigger();
    if (!changed.ingresses) return;
    rules = compileHostRules(table.ingresses.values());
    httpsLoop.trigger();
  });

  // The manager would wait for a cache to sync, so the routes are a runnable: the saved ones are served meanwhile.
  const manager = createManager({
    log,
    setup(term) {
      metrics.certificateExpiry.report(term.signal, () =>
        certificates.expiriesMs().map((ms) => [ms / 1000, 'ingress']),
      );
      term.addRunnable('routes', routes.run);
      term.addRunnable('ports', portsLoop);
      term.addRunnable('https', httpsLoop);
      term.addRunnable('announce', announceLoop);
      term.addWorkerLoop('announce timer', ANNOUNCE_CHECK_MS, announceLoop.trigger);
    },
  });
  manager.run();

  return {
    httpAddress: joinHostPort(outward, http.port),
    routes: borrowRoutes(routes),
    httpsPort: https.port,
    ready: () => routes.loaded,
    health() {
      const { problems, ...role } = manager.health();
      const own = [portsLoop, httpsLoop, announceLoop].flatMap((loop) => loop.problems());
      return { ...role, problems: [...problems, ...own] };
    },
    // Only HTTP requests are awaited. A TCP connection or WebSocket may never end, and the next router needs the ports.
    drain() {
      for (const listener of [http, https]) listener.stopListening();
      return proxy.traffic.drain();
    },
    async close() {
      await manager.close();
      for (const part of [http, https, ports, proxy.upstream, channel]) part.close();
    },
  };
}
