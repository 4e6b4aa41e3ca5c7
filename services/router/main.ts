import { createServer } from 'node:http';
import { join } from 'node:path';
import { CertificateService } from '../../gen/berth/internal/v1/routes_pb.ts';
import { writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import { joinHostPort } from '../../libs/basics/net/address.ts';
import { listen, withLoopback } from '../../libs/basics/net/listeners.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { createBalancer } from '../../libs/model/routes/balancer.ts';
import { openRoutesCache } from '../../libs/model/routes/routes-cache.ts';
import { mayReachLocally } from '../../libs/model/routes/tenancy.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import { type AuthoritySource, createChannel } from '../../libs/transport/rpc/channel.ts';
import { type Channel, createClient } from '../../libs/transport/rpc/client.ts';
import type { RunningService, ServiceContext } from '../../libs/transport/service/service.ts';
import { openCertificates } from './http/certificates.ts';
import { chooseBackend, compileHostRules } from './http/host-rules.ts';
import { type HttpProxyOptions, proxyHttp, SERVER_OPTIONS } from './http/http-proxy.ts';
import { createHttpsDoor } from './http/https-listener.ts';
import { createTraffic } from './http/traffic.ts';
import { createUpstream } from './http/upstream.ts';
import { createUpkeep } from './reconcile-loop.ts';
import type { settings } from './settings.ts';
import { createPorts } from './tcp-ports.ts';

interface RouterContext extends Pick<ServiceContext, 'bus' | 'log' | 'home' | 'host' | 'listenHost'> {
  readonly apiAddress: string;
  /** Missing only if the API is in this process. */
  readonly ca?: AuthoritySource;
  /** An administrator's or a node's. */
  readonly token: string;
  /** Used in place of those three, on a machine that has been enrolled. */
  readonly nodeApi?: Channel;
}

export interface RunningRouter extends RunningService {
  readonly httpAddress: string;
  /** Missing while no Ingress has TLS. */
  httpsPort(): number | undefined;
}

/** Sends HTTP by host name, and TCP by port, to ready pods. One runs on every machine, so there is no election. */
export async function start(context: RouterContext, values: ValuesOf<typeof settings>): Promise<RunningRouter> {
  const { bus, log } = context;
  const folder = join(context.home, 'router');
  const outward = values.routerHost || context.listenHost || context.host;
  const hosts = withLoopback(outward);
  const channel =
    context.nodeApi ?? createChannel({ address: context.apiAddress, token: context.token, ca: context.ca });
  const routes = await openRoutesCache({ bus, channel, file: join(folder, 'routes'), log });
  const certificates = await openCertificates(join(folder, 'certificates'), createClient(CertificateService, channel));

  const { table } = routes;
  const balancer = createBalancer();
  let httpsPort = (): number | undefined => undefined;
  let rules = compileHostRules(table.ingresses.values());
  const proxy: HttpProxyOptions = {
    choose: (request) => chooseBackend(request, rules, table.services),
    admits: (client, service) => mayReachLocally(table, client, service),
    httpsPort: () => httpsPort(),
    upstream: createUpstream(table, balancer),
    traffic: createTraffic(),
  };
  const http = await listen(() => proxyHttp(createServer(SERVER_OPTIONS), proxy), hosts, values.httpPort).catch(
    (error) => {
      channel.close();
      throw error;
    },
  );
  // For the URLs that api prints.
  const notePort = (port: number): Promise<void> =>
    writePrivateFile(homeFiles.httpsPort(context.home), `${port}\n`).catch((err) =>
      log.warn({ err }, 'HTTPS port not noted'),
    );
  await notePort(values.httpsPort);
  const https = createHttpsDoor({ table, certificates, proxy, hosts, port: values.httpsPort, log, onOpen: notePort });
  httpsPort = https.port;
  const ports = createPorts(table, balancer, outward);

  const portsUpkeep = createUpkeep(ports.reconcile, log);
  const httpsUpkeep = createUpkeep(https.reconcile, log);
  routes.onChange((changed) => {
    if (changed.services) portsUpkeep.ring();
    if (!changed.ingresses) return;
    rules = compileHostRules(table.ingresses.values());
    httpsUpkeep.ring();
  });

  // The routes are not one of the manager's caches, which it would wait for: the saved ones are served meanwhile.
  const manager = createManager({
    log,
    setup(term) {
      metrics.certificateExpiry.report(term.signal, () =>
        certificates.expiriesMs().map((ms) => [ms / 1000, 'ingress']),
      );
      term.addRunnable('routes', routes.run);
      term.addRunnable('ports', portsUpkeep);
      term.addRunnable('https', httpsUpkeep);
    },
  });
  manager.run();

  return {
    httpAddress: joinHostPort(outward, http.port),
    httpsPort: https.port,
    ready: () => routes.loaded,
    health() {
      const { problems, ...role } = manager.health();
      return { ...role, problems: [...problems, ...portsUpkeep.problems(), ...httpsUpkeep.problems()] };
    },
    // A TCP connection or a WebSocket has no end to wait for, and waiting keeps the next router from the ports.
    drain() {
      for (const door of [http, https]) door.stopListening();
      return proxy.traffic.drain();
    },
    async close() {
      await manager.close();
      for (const part of [http, https, ports, proxy.upstream, channel]) part.close();
    },
  };
}
