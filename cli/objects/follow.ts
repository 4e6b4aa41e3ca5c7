import { createScope, sleep } from '../../libs/basics/async/wait.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { follow as followQuietly } from '../../libs/client/berth/follow.ts';
import { isTransientBreak } from '../../libs/client/berth/list-watch.ts';
import { type AnyObject, type Kind, kindOf, type ObjectOf } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import type { NamespacedName } from './targets.ts';

const warnOfDisconnect = (): void => console.error('warning: the connection to Berth was lost; trying again');

/** Rethrows `error` unless it is a lost connection that is worth retrying. `retries` includes this one. */
export function tolerateDisconnect(error: unknown, retries: number): void {
  if (!isTransientBreak(error, retries)) throw error;
  if (retries === 1) warnOfDisconnect();
}

/** The client's `follow`, with a warning whenever the connection is lost. */
export const follow: typeof followQuietly = (client, kind, filter) =>
  followQuietly(client, kind, { ...filter, onInterruption: warnOfDisconnect });

/** A timeout of 0 is no limit. */
export function deadlineIn(timeoutMs: number): AbortSignal | undefined {
  return timeoutMs > 0 ? AbortSignal.timeout(timeoutMs) : undefined;
}

/** Runs `work` with a signal that aborts when it ends, or after `timeoutMs` unless that is 0. */
export async function withDeadline<Result>(
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const scope = createScope();
  if (timeoutMs > 0) void sleep(timeoutMs, scope.signal).then(() => scope.abort());
  try {
    return await work(scope.signal);
  } finally {
    scope.abort();
  }
}

export interface ObjectId extends NamespacedName {
  readonly kind: Kind;
}

export function idOf(object: AnyObject): ObjectId {
  const { namespace, name } = metaOf(object);
  return { kind: kindOf(object), namespace, name };
}

/**
 * Calls `settles` with each object, or undefined if there is none, and again at each change until it returns true.
 * Resolves to the items that had not settled when `signal` aborted. It opens one watch for each kind and namespace.
 */
export async function followUntil<Item extends ObjectId>(
  client: BerthClient,
  items: readonly Item[],
  { signal, settles }: { signal: AbortSignal; settles(item: Item, object: ObjectOf<Kind> | undefined): boolean },
): Promise<Item[]> {
  const groups = new Map<string, Map<string, Item>>();
  for (const item of items) {
    const key = `${item.kind.name} ${item.namespace}`;
    groups.set(key, (groups.get(key) ?? new Map()).set(item.name, item));
  }
  async function followGroup(waiting: Map<string, Item>): Promise<void> {
    const [first] = waiting.values();
    if (first === undefined) return;
    const filter = { namespace: first.namespace, name: waiting.size === 1 ? first.name : '', signal };
    const unseen = new Set(waiting.keys());
    const show = (name: string, object: ObjectOf<Kind> | undefined): void => {
      const item = waiting.get(name);
      unseen.delete(name);
      if (item && settles(item, object)) waiting.delete(name);
    };
    for await (const changes of follow(client, first.kind, filter)) {
      for (const { object, removed } of changes) show(metaOf(object).name, removed ? undefined : object);
      for (const name of unseen) show(name, undefined);
      if (waiting.size === 0) return;
    }
  }
  await Promise.all([...groups.values()].map(followGroup));
  return [...groups.values()].flatMap((waiting) => [...waiting.values()]);
}
