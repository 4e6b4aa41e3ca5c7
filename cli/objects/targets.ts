// The objects that a command line names: parsing the names, and fetching and editing the objects.
import type { Command } from 'commander';
import { ApplyOutcome } from '../../gen/berth/v1/resource_service_pb.ts';
import { backoffMs, sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import { printable, quote, suggestion } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import {
  type AnyObject,
  allKinds,
  findKind,
  type Kind,
  kindOf,
  kinds,
  type ObjectOf,
} from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';

/** One object, or without a name, all objects of a kind. */
export interface ObjectTarget {
  readonly kind: Kind;
  readonly name?: string;
}

export interface NamespacedName {
  readonly namespace: string;
  readonly name: string;
}

export interface ScopeOptions {
  readonly namespace: string;
  readonly allNamespaces?: boolean;
  readonly selector?: string;
}

const EDIT_ATTEMPTS_MAX = 20;
const EDIT_RETRY = { firstMs: 10, maxMs: 500 };

const ALL: readonly Kind[] = [
  kinds.Pod,
  kinds.Service,
  kinds.Deployment,
  kinds.StatefulSet,
  kinds.DaemonSet,
  kinds.HorizontalPodAutoscaler,
  kinds.CronJob,
  kinds.Job,
];

export function referenceOf(object: AnyObject): string {
  return referenceTo(kindOf(object).name, metaOf(object).name);
}

function kindsNamed(word: string, command: Command): readonly Kind[] {
  if (word === 'all') return ALL;
  // kubectl adds the group, as in "deployment.apps".
  const kind = findKind(word.replace(/\..*/, ''));
  if (kind) return [kind];
  const plurals = allKinds.map(({ collection }) => collection);
  const advice = suggestion(word, plurals) || `; the kinds are ${plurals.join(', ')}`;
  return command.error(`error: unknown kind ${quote(word)}${advice}`);
}

/** Reads "KIND[,KIND…] [NAME…]" or "KIND/NAME…". */
export function parseTargets(words: readonly string[], command: Command): ObjectTarget[] {
  const [first, ...names] = words;
  if (first === undefined) return command.error('error: name a kind, such as pods, or an object, such as deploy/web');
  if (words.includes('')) return command.error('error: a kind or a name is empty');
  const { selector, allNamespaces } = command.opts<Partial<ScopeOptions>>();
  let targets: ObjectTarget[];
  if (words.some((word) => word.includes('/'))) {
    targets = [...new Set(words)].flatMap((word) => {
      const [, kind, name] = /^([^/]+)\/([^/]+)$/.exec(word) ?? [];
      if (kind === undefined)
        return command.error(`error: ${quote(word)} must be KIND/NAME, since an argument has a "/"`);
      return kindsNamed(kind, command).map((each) => ({ kind: each, name }));
    });
  } else {
    const named = new Set(first.split(',').flatMap((word) => kindsNamed(word, command)));
    const wanted = names.length === 0 ? [undefined] : [...new Set(names)];
    targets = [...named].flatMap((kind) => wanted.map((name) => ({ kind, name })));
  }
  if (targets.some(({ name }) => name !== undefined)) {
    if (selector !== undefined) command.error('error: give names or --selector, not both');
    if (allNamespaces) command.error('error: a name belongs to one namespace; use -n in place of -A');
  }
  return targets;
}

/** The namespace to ask about: empty for all of them, or for a kind that has none. */
export function namespaceFor(kind: Kind, { namespace, allNamespaces }: ScopeOptions): string {
  return kind.namespaced && !allNamespaces ? namespace : '';
}

export function describeMissing(kind: string, name: string, namespace: string): string {
  return `${referenceTo(kind, name)} not found${namespace === '' ? '' : ` in namespace ${printable(namespace)}`}`;
}

export function throwIfMissing(missing: readonly string[]): void {
  if (missing.length > 0) throw new BerthError('NotFound', missing.join('\nerror: '));
}

export function reportNothingFound(targets: readonly ObjectTarget[], scope: ScopeOptions): void {
  const where = targets.some(({ kind }) => namespaceFor(kind, scope) !== '') ? ` in namespace ${scope.namespace}` : '';
  console.error(printable(`No resources found${where}.`));
}

/** Throws NotFound if the object does not exist. */
export async function fetchObject<Of extends Kind>(
  client: BerthClient,
  kind: Of,
  { name, namespace }: NamespacedName,
): Promise<ObjectOf<Of>> {
  const object = await client.get(kind, name, namespace);
  if (object === undefined) throw new BerthError('NotFound', describeMissing(kind.name, name, namespace));
  return object;
}

/** The objects in the order asked for, and a "not found" message for each name that has no object. */
export async function fetchTargets(
  client: BerthClient,
  targets: readonly ObjectTarget[],
  scope: ScopeOptions,
): Promise<{ objects: AnyObject[]; missing: string[] }> {
  const found = await Promise.all(
    targets.map(async ({ kind, name }): Promise<AnyObject[] | string> => {
      const namespace = namespaceFor(kind, scope);
      if (name === undefined) return client.list(kind, { namespace, labelSelector: scope.selector });
      const object = await client.get(kind, name, namespace);
      return object ? [object] : describeMissing(kind.name, name, namespace);
    }),
  );
  return {
    objects: found.flatMap((each) => (typeof each === 'string' ? [] : each)),
    missing: found.filter((each) => typeof each === 'string'),
  };
}

/** As `fetchTargets`, for a command that changes objects: it fails unless every name and the selector find some. */
export async function requireTargets(
  client: BerthClient,
  targets: readonly ObjectTarget[],
  scope: ScopeOptions,
  whenNone = 'nothing matches the selector',
): Promise<AnyObject[]> {
  const { objects, missing } = await fetchTargets(client, targets, scope);
  throwIfMissing(missing);
  if (objects.length === 0) throw new BerthError('NotFound', whenNone);
  return objects;
}

/**
 * Reads an object, and applies what `edit` returns, or the object itself if `edit` changes it in place. If someone else
 * writes the object meanwhile, it is read and edited again. It uses Apply because a server of 0.1 has no Update.
 */
export async function editObject<Of extends Kind>(
  client: BerthClient,
  { kind, namespace, name }: NamespacedName & { kind: Of },
  // biome-ignore lint/suspicious/noConfusingVoidType: an edit in place needs no return statement.
  edit: (object: ObjectOf<Of>) => AnyObject | void,
): Promise<{ changed: boolean; generation: number | undefined }> {
  for (let attempt = 1; ; attempt++) {
    const object = await fetchObject(client, kind, { name, namespace });
    try {
      const [result] = await client.apply([edit(object) ?? object]);
      return { changed: result?.outcome !== ApplyOutcome.UNCHANGED, generation: result?.generation };
    } catch (error) {
      if (!hasCode(error, 'Aborted') || attempt === EDIT_ATTEMPTS_MAX) throw error;
      await sleep(Math.random() * backoffMs(attempt, EDIT_RETRY));
    }
  }
}
