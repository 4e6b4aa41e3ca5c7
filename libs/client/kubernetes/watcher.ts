import { backoffMs, createDeferred, sleep } from '../../basics/async/wait.ts';
import { hasCode, messageOf } from '../../basics/errors/berth-error.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { createListeners, type Listeners } from '../../transport/feed/listeners.ts';
import { failureOf, type KubeClient } from './client.ts';
import { type KubeObject, kubeKey } from './objects.ts';

const PAGE_SIZE = 500;
const RETRY = { firstMs: 100, maxMs: 5_000 };
/** The server ends each watch after this long, so a longer silence means that the connection is dead. */
const WATCH_SECONDS = 60;
const SILENCE_MAX_MS = (WATCH_SECONDS + 15) * 1000;
const FAILURES_BEFORE_WARNING = 5;
const ABSENT_RECHECK_MS = 30_000;

/** One collection of a Kubernetes cluster, in memory. */
export interface Watcher<Item> {
  readonly items: ReadonlyMap<string, Item>;
  /** An object that is replaced by another of its name is first reported gone. */
  readonly onChange: Listeners<Item>['add'];
  /** Resolves after the first complete listing. */
  readonly listed: Promise<void>;
  /** Why the items may be out of date. */
  problem(): string | undefined;
  run(signal: AbortSignal): Promise<void>;
}

interface WatcherOptions<Raw, Item> {
  readonly path: string;
  /** Keeps what is needed of an object. */
  read(object: Raw): Item;
  /** A custom resource that the cluster may not have. It then counts as empty. */
  readonly optional?: boolean;
}

export interface KubeConnection {
  readonly client: KubeClient;
  readonly log: Logger;
}

interface Page<Raw> {
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
  readonly items: Raw[] | null;
}

/** The last problem logged for each client. A cluster that is down fails every watch alike, which is logged once. */
const warnings = new WeakMap<KubeClient, string | undefined>();

/** Lists, then watches. It resumes a broken watch, and lists again when its resource version has expired. */
export function createWatcher<Raw extends KubeObject, Item>(
  { client, log }: KubeConnection,
  { path, read, optional }: WatcherOptions<Raw, Item>,
): Watcher<Item> {
  const items = new Map<string, Item>();
  const versions = new Map<string, { uid: string; resourceVersion: string }>();
  const listeners = createListeners<Item>();
  const listed = createDeferred();
  let version: string | undefined;
  let problem: string | undefined;

  function remove(key: string): void {
    const previous = items.get(key);
    versions.delete(key);
    if (items.delete(key)) listeners.notify(key, undefined, previous);
  }

  function put(object: Raw): void {
    const { uid, resourceVersion } = object.metadata;
    const key = kubeKey(object.metadata);
    if (versions.get(key)?.uid !== uid) remove(key);
    else if (versions.get(key)?.resourceVersion === resourceVersion) return;
    versions.set(key, { uid, resourceVersion });
    try {
      const [previous, next] = [items.get(key), read(object)];
      items.set(key, next);
      listeners.notify(key, next, previous);
    } catch (error) {
      // One object must not stop the rest from being followed.
      log.error({ err: error, path, key }, 'cannot take in an object');
    }
  }

  async function list(signal: AbortSignal): Promise<string> {
    const gone = new Set(items.keys());
    for (let token = ''; ; ) {
      const query = `limit=${PAGE_SIZE}&continue=${encodeURIComponent(token)}`;
      const page = await client.call<Page<Raw>>('GET', `${path}?${query}`, { signal });
      for (const object of page.items ?? []) {
        gone.delete(kubeKey(object.metadata));
        put(object);
      }
      token = page.metadata.continue ?? '';
      if (token !== '') continue;
      for (const key of gone) remove(key);
      return page.metadata.resourceVersion;
    }
  }

  async function watch(signal: AbortSignal): Promise<void> {
    const query = `watch=1&allowWatchBookmarks=1&timeoutSeconds=${WATCH_SECONDS}&resourceVersion=${version}`;
    for await (const lines of client.lines(`${path}?${query}`, { signal, silenceMaxMs: SILENCE_MAX_MS })) {
      problem = undefined;
      for (const line of lines) {
        const { type, object } = JSON.parse(line);
        if (type === 'ERROR') throw failureOf(object);
        if (type === 'DELETED') remove(kubeKey(object.metadata));
        else if (type !== 'BOOKMARK') put(object);
        version = object.metadata.resourceVersion;
      }
    }
  }

  async function run(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted; ) {
      try {
        version ??= await list(signal);
        listed.resolve();
        await watch(signal);
        failures = 0;
        warnings.delete(client);
      } catch (error) {
        if (signal.aborted) return;
        if (optional && hasCode(error, 'NotFound')) {
          for (const key of [...items.keys()]) remove(key);
          version = problem = undefined;
          listed.resolve();
          await sleep(ABSENT_RECHECK_MS, signal);
          continue;
        }
        failures = problem === undefined ? 1 : failures + 1;
        if (hasCode(error, 'OutOfRange')) version = undefined;
        else problem = messageOf(error);
        if (failures === FAILURES_BEFORE_WARNING && warnings.get(client) !== problem) {
          warnings.set(client, problem);
          log.warn({ path, reason: problem }, 'cannot watch; still trying');
        }
      }
      await sleep(backoffMs(failures, RETRY), signal);
    }
  }

  return { items, onChange: listeners.add, listed: listed.promise, problem: () => problem, run };
}
