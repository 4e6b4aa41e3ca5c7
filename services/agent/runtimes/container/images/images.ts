import type { ImageInspectInfo } from 'dockerode';
import { createScope } from '../../../../../libs/basics/async/wait.ts';
import { metaOf } from '../../../../../libs/model/resources/metadata.ts';
import { type Launch, StartError, type StartOptions } from '../../runtime.ts';
import { type Engine, reasonOf, unlessMissing } from '../engine/engine.ts';
import { credentialsFor, isImageName, loginsIn, type RegistryCredentials, withTag } from './registry.ts';

/** Each report is a write to the store. */
const PROGRESS_PERIOD_MS = 2_000;
const STALL_MS = 5 * 60_000;
const MIB = 2 ** 20;

interface PullEvent {
  readonly id?: string;
  readonly status?: string;
  readonly error?: string;
  readonly progressDetail?: { readonly current?: number; readonly total?: number };
}

/** Adds up the layers' downloads. Returns the text to show, once a size is known. */
function createProgressCounter(): (event: PullEvent) => string | undefined {
  const layers = new Map<string, { current: number; total: number }>();
  return ({ id = '', status, progressDetail }) => {
    const { current = 0, total = 0 } = progressDetail ?? {};
    const layer = layers.get(id);
    if (status === 'Downloading' && total > 0) layers.set(id, { current, total });
    else if (status === 'Download complete' && layer) layer.current = layer.total;
    if (layers.size === 0) return undefined;
    const mib = (part: 'current' | 'total'): string =>
      ([...layers.values()].reduce((sum, each) => sum + each[part], 0) / MIB).toFixed(1);
    return `${mib('current')} of ${mib('total')} MiB`;
  };
}

/** A pull that fails after it has begun still has the status 200, and says so only in its stream. */
export async function readEvents(stream: NodeJS.ReadableStream, onEvent?: (event: PullEvent) => void): Promise<void> {
  const read = (line: string): void => {
    if (line.trim() === '') return;
    const event: PullEvent = JSON.parse(line);
    if (event.error) throw new Error(event.error);
    onEvent?.(event);
  };
  let unfinished = '';
  for await (const text of stream.setEncoding('utf8')) {
    const lines = (unfinished + text).split('\n');
    unfinished = lines.pop() ?? '';
    lines.forEach(read);
  }
  read(unfinished);
}

export async function pull(
  engine: Engine,
  image: string,
  options: StartOptions,
  login?: RegistryCredentials,
): Promise<void> {
  const scope = createScope(options.signal);
  const stall = setTimeout(() => scope.abort(), STALL_MS);
  const progressAfter = createProgressCounter();
  let reportAtMs = 0;
  options.onProgress('Pulling', `pulling ${image}`);
  try {
    const request = { fromImage: withTag(image), authconfig: login, abortSignal: scope.signal };
    await readEvents(await engine.docker.createImage(request), (event) => {
      stall.refresh();
      const progress = progressAfter(event);
      if (progress === undefined || performance.now() < reportAtMs) return;
      reportAtMs = performance.now() + PROGRESS_PERIOD_MS;
      options.onProgress('Pulling', `pulling ${image}: ${progress}`);
    });
    scope.signal.throwIfAborted();
  } catch (cause) {
    throw scope.signal.aborted && !options.signal.aborted ? new Error('no progress for 5 minutes', { cause }) : cause;
  } finally {
    clearTimeout(stall);
    scope.abort();
  }
}

/** Tries each login that the pod has for the registry, or none. */
async function pullForPod(engine: Engine, { pod, spec }: Launch, options: StartOptions): Promise<void> {
  const notes: string[] = [];
  const secrets = pod.spec.imagePullSecrets.flatMap(({ name }) => {
    const secret = pod.config.secrets.find((each) => metaOf(each).name === name);
    if (secret && loginsIn(secret)) return [secret];
    notes.push(`pull secret ${name} ${secret ? 'holds no readable .dockerconfigjson' : 'does not exist'}`);
    return [];
  });
  const logins = credentialsFor(spec.image, secrets);
  if (secrets.length > 0 && logins.length === 0) notes.push('no pull secret has a login for this registry');
  let failure: unknown;
  for (const login of logins.length > 0 ? logins : [undefined]) {
    try {
      return await pull(engine, spec.image, options, login);
    } catch (error) {
      failure = error;
    }
  }
  throw new StartError('ErrImagePull', [`cannot pull ${spec.image}: ${reasonOf(failure)}`, ...notes].join('; '));
}

export function findImage({ docker }: Engine, image: string): Promise<ImageInspectInfo | undefined> {
  return unlessMissing(docker.getImage(image).inspect());
}

/** Finds or pulls the container's image, as its imagePullPolicy says. */
export async function ensureImage(engine: Engine, launch: Launch, options: StartOptions): Promise<ImageInspectInfo> {
  const { image, imagePullPolicy } = launch.spec;
  if (!isImageName(image)) {
    throw new StartError('InvalidImageName', `${JSON.stringify(image)} is not an image's name`, { refused: true });
  }
  const present = imagePullPolicy === 'Always' ? undefined : await findImage(engine, image);
  if (present) return present;
  if (imagePullPolicy === 'Never') {
    throw new StartError('ErrImageNeverPull', `${image} is not on this node, and imagePullPolicy is Never`);
  }
  await pullForPod(engine, launch, options);
  const pulled = await findImage(engine, image);
  if (pulled) return pulled;
  throw new StartError('ErrImagePull', `the engine reported pulling ${image}, but does not have it`);
}
