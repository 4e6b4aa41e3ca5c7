import { once } from 'node:events';
import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { connect } from 'node:net';
import { finished } from 'node:stream/promises';
import type {
  ExecAction,
  GrpcAction,
  HttpGetAction,
  LifecycleHandler,
  Probe,
  TcpSocketAction,
} from '../../../../gen/berth/v1/container_pb.ts';
import { createScope, settlesWithin, sleep, TIMER_MAX_MS, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { joinHostPort } from '../../../../libs/basics/net/address.ts';
import type { Instance } from '../../runtimes/runtime.ts';
import { succeeds } from '../../system/catching.ts';
import { type PortAddress, portAddressOf } from '../network/addresses.ts';
import type { PodState } from '../pod-state.ts';

const REDIRECTS_MAX = 10;
const OUTPUT_WAIT_MS = 100;

/** A probe's or a hook's action. One field is set. */
type ProbeAction = Partial<Pick<Probe, 'exec' | 'httpGet' | 'tcpSocket' | 'grpc'> & Pick<LifecycleHandler, 'sleep'>>;

export interface ProbeTarget {
  readonly instance: Pick<Instance, 'exec' | 'address' | 'listeningPorts'>;
  /** Fails for a name that no port has. */
  addressOf(port: string | number): PortAddress;
}

export function probeTargetOf(
  instance: ProbeTarget['instance'],
  { state, container, host }: { state: Pick<PodState, 'ports' | 'network'>; container: string; host: string },
): ProbeTarget {
  return {
    instance,
    addressOf(port) {
      const found = portAddressOf(state, host, port, { name: container, address: instance.address });
      if (found === undefined && Number.isNaN(Number(port))) throw new Error(`the pod has no port named "${port}"`);
      // On the machine's own network, a container may listen on a port that it has not declared.
      return found ?? { host, port: Number(port) };
    },
  };
}

/** At a host that the action names, a number is taken as written, and a name is the port that the container listens on. */
function destinationOf({ host, port }: TcpSocketAction | HttpGetAction, target: ProbeTarget): PortAddress {
  if (host === '') return target.addressOf(port);
  if (!Number.isNaN(Number(port))) return { host, port: Number(port) };
  const own = target.addressOf(port);
  return { host, port: (target.instance.listeningPorts && own.containerPort) || own.port };
}

const authorityOf = ({ host, port }: PortAddress): string => joinHostPort(host, port);

async function checkTcp(host: string, port: number, signal: AbortSignal): Promise<void> {
  const socket = connect({ host, port });
  await once(socket, 'connect', { signal }).finally(() => socket.destroy());
}

export function isListening(host: string, port: number): Promise<boolean> {
  return succeeds(checkTcp(host, port, AbortSignal.timeout(1_000)));
}

async function checkSocket(action: TcpSocketAction, target: ProbeTarget, signal: AbortSignal): Promise<void> {
  const { host, port: number, containerPort } = destinationOf(action, target);
  await checkTcp(host, number, signal);
  if (containerPort === undefined) return;
  // A host port may be the engine's proxy, which accepts even when nothing listens behind it.
  const listening = await target.instance.listeningPorts?.(signal);
  if (listening?.includes(containerPort) === false) throw new Error(`nothing listens on port ${containerPort}`);
}

async function checkHttp(action: HttpGetAction, target: ProbeTarget, signal: AbortSignal): Promise<void> {
  const scheme = action.scheme === 'HTTPS' ? 'https' : 'http';
  const { get } = await (scheme === 'https' ? import('node:https') : import('node:http'));
  const headers: OutgoingHttpHeaders = { 'user-agent': 'berth-probe', accept: '*/*' };
  for (const { name, value } of action.httpHeaders) headers[name.toLowerCase()] = value;
  const origin = `${scheme}://${authorityOf(destinationOf(action, target))}`;
  let url = new URL(`${origin}/${action.path.replace(/^\//, '')}`);
  for (let redirects = 0; redirects <= REDIRECTS_MAX; redirects++) {
    // As in Kubernetes, a pod's certificate is not checked.
    const options = { headers, signal, agent: false, rejectUnauthorized: false };
    const response = await new Promise<IncomingMessage>((resolve, reject) =>
      get(url, options, resolve).on('error', reject),
    );
    response.on('error', () => {}).resume();
    const { statusCode = 0, headers: answered } = response;
    if (statusCode < 200 || statusCode >= 400) throw new Error(`HTTP status ${statusCode}`);
    const next = statusCode >= 300 && answered.location ? new URL(answered.location, url) : undefined;
    // A redirect away from the pod passes, and is not followed.
    if (next?.origin !== url.origin) {
      await settlesWithin(OUTPUT_WAIT_MS, finished(response));
      return;
    }
    url = next;
  }
  throw new Error(`more than ${REDIRECTS_MAX} redirects`);
}

async function checkGrpc({ port, service }: GrpcAction, target: ProbeTarget, signal: AbortSignal): Promise<void> {
  const { checkHealth } = await import('./grpc-health.ts');
  await checkHealth(authorityOf(target.addressOf(port)), service, signal);
}

/** The command's output may hold secrets, so it is kept out of the failure, which the pod's status shows. */
async function checkCommand({ command }: ExecAction, target: ProbeTarget, signal: AbortSignal): Promise<void> {
  const session = await target.instance.exec(command, { signal });
  session.stdout.on('error', () => {}).resume();
  session.stderr.on('error', () => {}).resume();
  const code = await session.exitCode;
  if (code !== 0) throw new Error(`${command[0]} exited with code ${code}`);
}

async function act(action: ProbeAction, target: ProbeTarget, signal: AbortSignal): Promise<void> {
  if (action.exec) await checkCommand(action.exec, target, signal);
  else if (action.httpGet) await checkHttp(action.httpGet, target, signal);
  else if (action.tcpSocket) await checkSocket(action.tcpSocket, target, signal);
  else if (action.grpc) await checkGrpc(action.grpc, target, signal);
  else if (action.sleep) await sleep(action.sleep.seconds * 1000, signal);
}

/** Resolves to why the action failed, or to undefined if it passed. */
export async function runAction(
  action: ProbeAction,
  target: ProbeTarget,
  { signal, timeoutMs = TIMER_MAX_MS }: { signal: AbortSignal; timeoutMs?: number },
): Promise<string | undefined> {
  const scope = createScope(signal);
  const outcome = act(action, target, scope.signal).then(() => undefined, messageOf);
  const answered = await settlesWithin(timeoutMs, Promise.race([outcome, untilAborted(scope.signal)]));
  scope.abort();
  if (signal.aborted) return 'it was cut short';
  return answered ? outcome : `no answer within ${timeoutMs / 1000} s`;
}
