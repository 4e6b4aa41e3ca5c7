import type { Socket } from 'node:net';
import type { Service } from '../../gen/berth/v1/network_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { createPipe } from '../../libs/basics/async/pipe.ts';
import { createScope } from '../../libs/basics/async/wait.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { anyOf, quote } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type AnyObject, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { referenceOf } from '../objects/targets.ts';
import { write } from '../output/write.ts';

interface Forward {
  /** 0 picks a free port. If undefined, the remote port's number is used. */
  readonly local: number | undefined;
  readonly remote: string;
}

type Request = {
  event: { case: 'start'; value: { namespace: string; name: string; port: string } } | { case: 'data'; value: Buffer };
};

/** Reads "REMOTE", "LOCAL:REMOTE" or ":REMOTE", where REMOTE is a number or a name. */
export function parseForward(text: string): Forward | undefined {
  const [, local, remote] = /^(?:(\d*):)?([a-z0-9][a-z0-9-]*)$/.exec(text) ?? [];
  if (remote === undefined || Number(local) > 65_535) return undefined;
  const numeric = /^\d+$/.test(remote);
  if (numeric && (Number(remote) < 1 || Number(remote) > 65_535)) return undefined;
  return { local: local === undefined ? undefined : Number(local), remote: numeric ? String(Number(remote)) : remote };
}

function noSuchPort(object: AnyObject, port: string, known: readonly { name: string; number: number }[]): BerthError {
  const choices = anyOf(known.map(({ name, number }) => (name ? `${number} (${name})` : `${number}`)));
  const advice = choices ? `choose ${choices}` : 'add it to the manifest';
  return new BerthError('NotFound', `${referenceOf(object)} declares no TCP port ${quote(port)}; ${advice}`);
}

function podPort(pod: Pod, port: string): number {
  const { containers = [], initContainers = [] } = pod.spec ?? {};
  const declared = [...containers, ...initContainers]
    .flatMap(({ ports }) => ports.filter(({ protocol }) => protocol !== 'UDP'))
    .map(({ name, containerPort }) => ({ name, number: containerPort }));
  const found = declared.find(({ name, number }) => name === port || String(number) === port);
  // For a host process that declares no port, any number is forwarded to its $PORT.
  const declaresNone = containers.some(({ image, ports }) => image === '' && ports.length === 0);
  const anyNumber = /^\d+$/.test(port) && (pod.status?.onPodNetwork || declaresNone);
  if (found === undefined && !anyNumber) throw noSuchPort(pod, port, declared);
  return found?.number ?? Number(port);
}

/** Resolves `remote` to its number on the object (`own`), and to the pod's port behind that (`ofPod`). */
export function resolvePort(object: AnyObject, pod: Pod, remote: string): { own: number; ofPod: number } {
  if (kindOf(object) !== kinds.Service) return { own: podPort(pod, remote), ofPod: podPort(pod, remote) };
  const ports = ((object as Service).spec?.ports ?? [])
    .filter(({ protocol }) => protocol !== 'UDP')
    .map(({ name, port, targetPort }) => ({ name, number: port, targetPort }));
  const found = ports.find(({ name, number }) => name === remote || String(number) === remote);
  if (found === undefined) throw noSuchPort(object, remote, ports);
  // As in the router, a host process that declares no port serves a targetPort of any name.
  const declaresNone = pod.spec?.containers.every(({ image, ports }) => image === '' && ports.length === 0);
  return { own: found.number, ofPod: podPort(pod, (!declaresNone && found.targetPort) || String(found.number)) };
}

/** Forwards one connection. Nothing is read from `socket` before `onStart`, so until then another pod may be tried. */
export async function forwardConnection(
  client: BerthClient,
  socket: Socket,
  { pod, port, onStart }: { pod: Pod; port: number; onStart(): void },
): Promise<void> {
  const scope = createScope();
  const requests = createPipe<Request>(scope.signal);
  const hangUp = (): void => scope.abort();
  socket.once('error', hangUp);

  async function forwardInput(): Promise<void> {
    for await (const value of socket.iterator({ destroyOnReturn: false })) {
      await requests.send({ event: { case: 'data', value } });
    }
    requests.end();
  }

  const { namespace, name } = metaOf(pod);
  void requests.send({ event: { case: 'start', value: { namespace, name, port: String(port) } } });
  try {
    for await (const { event } of client.pods.portForward(requests, { signal: scope.signal })) {
      if (event.case === 'data') await write(socket, event.value);
      else if (event.case === 'endOfData') socket.end();
      else if (event.case === 'started') {
        onStart();
        forwardInput().catch(hangUp);
      }
    }
  } catch (error) {
    if (!scope.signal.aborted) throw error;
  } finally {
    hangUp();
  }
}
