import { createServer } from 'node:http';
import { createScope, settlesWithin, sleep } from '../../libs/basics/async/wait.ts';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { listen, withLoopback } from '../../libs/basics/net/listeners.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import { durationSetting, portSetting, secretSetting, type ValuesOf } from '../../libs/basics/process/settings.ts';
import { packageVersion } from '../../libs/basics/process/version.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { RunningService } from '../../libs/transport/service/service.ts';
import { createEndpoints, type Readiness } from './endpoints.ts';

export const monitorSettings = {
  monitorPort: portSetting('serve /healthz, /readyz and /metrics on this port; 0 for none', 0),
  monitorToken: secretSetting('the bearer token that reads metrics; without one, only loopback may', 'token'),
  drainDelay: durationSetting('how long to go on serving after SIGTERM, while reported as not ready', '0'),
  drainTimeout: durationSetting('how long calls and requests under way then have to finish', '5s'),
};

/** These services keep serving from their caches, so taking their process out of rotation would only do harm. */
const SERVE_WITHOUT_BUS = ['api', 'router'];
const NO_BUS = 'NATS is unreachable';

/** Reports a process's health, readiness and metrics. */
export interface Monitor {
  watch<Service extends RunningService>(name: string, service: Service): Service;
  watchBus<Watched extends Bus>(bus: Watched): Watched;
  /** Call it once every service is watched. Until then the process is not ready. */
  started(): void;
  /** Goes unready, gives load balancers --drain-delay to notice, and waits for the calls under way. */
  drain(): Promise<void>;
  close(): Promise<void>;
}

interface WatchedService {
  readonly name: string;
  readonly service: RunningService;
  hasBeenReady: boolean;
}

/** Why a replica is not ready, if it is not. A standby is ready, since its job is to take over. */
async function whyNotReady({ service, hasBeenReady }: WatchedService, isCutOff: boolean): Promise<string | undefined> {
  if (isCutOff) return 'cannot work without NATS';
  const { leading, standby } = service.health();
  if (standby) return undefined;
  if (!leading || !hasBeenReady) return 'is not at work yet';
  return service.probe?.().then(() => undefined, messageOf);
}

/** Start it before anything else, and close it last, so that probes are answered for the whole life of the process. */
export async function startMonitor(
  values: ValuesOf<typeof monitorSettings> & { readonly host: string },
  log: Logger,
): Promise<Monitor> {
  // The CLI imports this file to print its help, and should not load prom-client for that.
  const { metrics } = await import('../../libs/basics/metrics/metrics.ts');
  const open = createScope();
  const services: WatchedService[] = [];
  let bus: Bus | undefined;
  let phase: 'starting' | 'running' | 'draining' = 'starting';
  const isBusDown = (): boolean => bus?.isConnected() === false;

  const problems = (): string[] => [
    ...(isBusDown() ? [NO_BUS] : []),
    ...services.flatMap(({ name, service }) => service.health().problems.map((problem) => `${name}: ${problem}`)),
  ];

  async function readiness(): Promise<Readiness> {
    if (phase !== 'running') return { state: phase, details: problems() };
    const isCutOff = isBusDown() && !services.some(({ name }) => SERVE_WITHOUT_BUS.includes(name));
    const reasons = await Promise.all(services.map((watched) => whyNotReady(watched, isCutOff)));
    const roleOf = (service: RunningService): string => (service.health().standby ? 'on standby' : 'at work');
    const states = services.map(({ name, service }, index) => `${name}: ${reasons[index] ?? roleOf(service)}`);
    return { state: reasons.some(Boolean) ? 'not ready' : 'ready', details: [...states, ...problems()] };
  }

  const endpoints = createEndpoints({ token: values.monitorToken, log, problems, readiness });
  const { host, monitorPort: port } = values;
  const listening = port === 0 ? undefined : await listen(() => createServer(endpoints), withLoopback(host), port);
  metrics.build.report(open.signal, () => [[1, packageVersion()]]);

  return {
    watch(name, service) {
      const watched: WatchedService = { name, service, hasBeenReady: false };
      services.push(watched);
      // Whoever started the service reports a failure to start.
      service.ready().then(
        () => {
          watched.hasBeenReady = true;
        },
        () => {},
      );
      metrics.leading.report(open.signal, () => [[Number(service.health().leading), name]]);
      metrics.problems.report(open.signal, () => [[service.health().problems.length, name]]);
      return service;
    },
    watchBus(watched) {
      bus = watched;
      metrics.busConnected.report(open.signal, () => [[Number(watched.isConnected())]]);
      return watched;
    },
    started() {
      if (phase === 'starting') phase = 'running';
    },
    async drain() {
      const wasServing = phase === 'running';
      phase = 'draining';
      if (!wasServing) return;
      await sleep(values.drainDelay);
      const finished = Promise.allSettled(services.map(({ service }) => service.drain?.()));
      if (!(await settlesWithin(values.drainTimeout, finished))) log.warn('cutting off calls that are still under way');
    },
    async close() {
      open.abort();
      listening?.close();
    },
  };
}
