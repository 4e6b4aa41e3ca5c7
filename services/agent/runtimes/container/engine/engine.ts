import { createHash } from 'node:crypto';
import type { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import Docker, { type ContainerCreateOptions } from 'dockerode';
import { messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import type { PodIdentity, Run } from '../../runtime.ts';
import type { EngineInfo } from './discovery.ts';

/** On every container of a pod, with the pod's `tagOf`. */
export const POD_LABEL = 'berth.pod';
/** On all but the sandbox, with the container's name in the manifest. */
export const CONTAINER_LABEL = 'berth.container';

export interface Engine extends EngineInfo {
  readonly docker: Docker;
  /** Tells this node's helpers from those of other nodes on the engine. */
  readonly nodeFolder: string;
  /** Aborts when the runtime closes. */
  readonly closing: AbortSignal;
}

export function connectEngine(info: EngineInfo, nodeFolder: string, closing: AbortSignal): Engine {
  // Without a host of its own, dockerode would take one from DOCKER_HOST.
  const docker = new Docker({ socketPath: info.socket, host: undefined, protocol: 'http' });
  return { ...info, nodeFolder, closing, docker };
}

/** Identifies a pod on the engine. It includes the folder, since nodes or restored homes may share an engine. */
export function tagOf(pod: PodIdentity): string {
  return createHash('sha256').update(`${pod.folder}\n${pod.uid}`).digest('hex').slice(0, 12);
}

export function sandboxNameOf(pod: PodIdentity): string {
  return `berth_${pod.namespace}_${pod.name}_${tagOf(pod)}`;
}

export function containerNameOf({ pod, container, attempt }: Run): string {
  return `${sandboxNameOf(pod)}_${container}_${attempt}`;
}

/** Missing when the engine did not answer at all. */
export function httpStatusOf(error: unknown): number | undefined {
  return error instanceof Error && 'statusCode' in error ? Number(error.statusCode) : undefined;
}

/** The engine's own words, without the prefix that dockerode guesses from the status. */
export function reasonOf(error: unknown): string {
  if (httpStatusOf(error) === undefined) return messageOf(error);
  return messageOf(error)
    .replace(/^\(HTTP code \d+\) .*? - /, '')
    .trim();
}

export function unlessMissing<Value>(call: Promise<Value>): Promise<Value | undefined> {
  return call.catch((error) => {
    if (httpStatusOf(error) !== 404) throw error;
    return undefined;
  });
}

export function inspect({ docker }: Engine, name: string): Promise<Docker.ContainerInspectInfo | undefined> {
  return unlessMissing(docker.getContainer(name).inspect());
}

/** Left to itself, dockerode repeats the whole configuration in the URL, where engines log it, Secrets and all. */
export async function createContainer(engine: Engine, name: string, config: ContainerCreateOptions): Promise<string> {
  const split = { _query: { name }, _body: config };
  return (await engine.docker.createContainer(split as ContainerCreateOptions)).id;
}

/** Does nothing to a container that has already ended, for which engines differ in their error. */
export async function sendSignal(engine: Engine, name: string, signal: string): Promise<void> {
  try {
    await engine.docker.getContainer(name).kill({ signal });
  } catch (error) {
    if ((await inspect(engine, name))?.State.Running) throw error;
  }
}

export async function removeContainer(engine: Engine, name: string): Promise<void> {
  // Podman's forced removal would first wait out a graceful stop.
  if ((await inspect(engine, name))?.State.Running) await sendSignal(engine, name, 'SIGKILL');
  await unlessMissing(engine.docker.getContainer(name).remove({ force: true, v: true })).catch((error) => {
    // Docker's answer when it is removing the container already.
    if (httpStatusOf(error) !== 409) throw error;
  });
}

/** Finds them by label, since an agent that cleans up after a crash may know only a pod's folder and uid. */
export async function containerIdsOf(engine: Engine, pod: PodIdentity): Promise<Record<'own' | 'sandboxes', string[]>> {
  const found = await engine.docker.listContainers({ all: true, filters: { label: [`${POD_LABEL}=${tagOf(pod)}`] } });
  const ids = (own: boolean): string[] =>
    found.filter(({ Labels }) => CONTAINER_LABEL in Labels === own).map(({ Id }) => Id);
  return { own: ids(true), sandboxes: ids(false) };
}

/** The sandbox goes last, since Podman keeps one that others depend on. */
export async function removeContainersOf(engine: Engine, pod: PodIdentity): Promise<void> {
  const { own, sandboxes } = await containerIdsOf(engine, pod);
  for (const ids of [own, sandboxes]) await Promise.all(ids.map((id) => removeContainer(engine, id)));
}

/** For the calls that dockerode lacks, or buffers or pads in ways we cannot use. */
export function dial<Reply>({ docker }: Engine, options: Parameters<Docker['modem']['dial']>[0]): Promise<Reply> {
  return new Promise((resolve, reject) => {
    const call = { statusCodes: { 200: true, 201: true }, ...options };
    docker.modem.dial(call, (error, reply) => (error ? reject(error) : resolve(reply as Reply)));
  });
}

/**
 * Resolves to a container's exit code. Docker answers at once and sends the code later, and dockerode's own call never
 * settles if the daemon goes away in between.
 */
export async function waitFor(engine: Engine, id: string, abortSignal: AbortSignal): Promise<number> {
  const post = async (path: string): Promise<unknown> =>
    json(await dial<Readable>(engine, { path, method: 'POST', isStream: true, abortSignal }));
  // Podman serves Docker's call by asking the runtime for the container's state four times a second.
  if (engine.product === 'podman') return Number(await post(`/v4.0.0/libpod/containers/${id}/wait`));
  const reply = (await post(`/containers/${id}/wait`)) as { StatusCode: number; Error?: { Message: string } };
  // A failure to wait comes with a code too, which is not the container's.
  if (reply.Error?.Message) throw new Error(reply.Error.Message);
  return reply.StatusCode;
}
