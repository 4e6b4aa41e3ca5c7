import { once } from 'node:events';
import { Socket } from 'node:net';
import { addAbortSignal, type Readable, type Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import { BerthError, errnoOf, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { LOOPBACK } from '../../../libs/basics/net/listeners.ts';
import { quote } from '../../../libs/basics/text/wording.ts';
import type { LocalPod } from '../node/local-node.ts';
import type { PortAddress } from '../pod/network/addresses.ts';
import { connectInside } from '../runtimes/network-namespace.ts';
import type { ExecSession } from '../runtimes/runtime.ts';
import type { Tunnel } from './answer.ts';

/** Feeds the session's input to `target`. Once that is closed, the rest is dropped, as a closed pipe would drop it. */
async function relayInput(tunnel: Tunnel, target: Writable | undefined, resize?: ExecSession['resize']): Promise<void> {
  for await (const input of tunnel.input) {
    if (input.case === 'resize') resize?.(input.value);
    else if (input.case === 'endOfInput') target?.end();
    else if (input.case === 'stdin' && target?.writable) await new Promise((done) => target.write(input.value, done));
  }
}

async function relayOutput(source: Readable, name: 'stdout' | 'stderr', tunnel: Tunnel): Promise<void> {
  // The default iterator would destroy a socket whose other half is still in use.
  for await (const data of source.iterator({ destroyOnReturn: false })) await tunnel.send({ case: name, value: data });
}

/** Connects a command or an attachment to the tunnel. Its exit code is sent after all its output. */
export async function relaySession(session: ExecSession, tunnel: Tunnel): Promise<number> {
  void tunnel.send({ case: 'started', value: {} });
  void relayInput(tunnel, session.stdin, session.resize);
  await Promise.all([relayOutput(session.stdout, 'stdout', tunnel), relayOutput(session.stderr, 'stderr', tunnel)]);
  return Promise.race([session.exitCode, untilAborted(tunnel.signal).then(() => 0)]);
}

async function connect(host: string, port: number, signal: AbortSignal): Promise<Socket> {
  const socket = new Socket({ allowHalfOpen: true, signal }).setNoDelay().on('error', () => {});
  await once(socket.connect(port, host), 'connect');
  return socket;
}

/** A debugging port often listens on loopback alone, which is a reason to forward it. */
async function connectOrTryLoopback(pod: LocalPod, address: PortAddress, signal: AbortSignal): Promise<Socket> {
  const { host, port, containerPort } = address;
  const isHostPort = containerPort !== undefined;
  return connect(host, port, signal).catch(async (error) => {
    if (isHostPort && host !== LOOPBACK) return connect(LOOPBACK, port, signal);
    if (isHostPort || pod.networkNamespace === undefined || signal.aborted) throw error;
    return addAbortSignal(signal, await connectInside(pod.networkNamespace, port).catch(() => Promise.reject(error)));
  });
}

/** Carries one connection to a port of the pod. The node's other ports are out of reach. */
export async function forwardPort(pod: LocalPod, port: string, tunnel: Tunnel): Promise<number> {
  const address = pod.portAddress(port);
  if (address === undefined) throw new BerthError('NotFound', `pod ${pod.name} declares no TCP port ${quote(port)}`);
  const where = `port ${port} of pod ${pod.name}`;
  const socket = await connectOrTryLoopback(pod, address, tunnel.signal).catch((cause) => {
    const reason = errnoOf(cause) === 'ECONNREFUSED' ? 'nothing is listening' : messageOf(cause);
    const through = address.containerPort === undefined ? '' : ` (host port ${address.port})`;
    throw new BerthError('Unavailable', `cannot connect to ${where}${through}: ${reason}`, { cause });
  });
  void tunnel.send({ case: 'started', value: {} });
  void relayInput(tunnel, socket);
  try {
    await relayOutput(socket, 'stdout', tunnel);
    await tunnel.send({ case: 'endOfOutput', value: true });
    await finished(socket);
    return 0;
  } catch (cause) {
    throw new BerthError('Aborted', `the connection to ${where} broke: ${messageOf(cause)}`, { cause });
  }
}
