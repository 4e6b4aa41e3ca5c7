import { deleteOrMark } from '../../../libs/decisions/kinds/definitions.ts';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import { defineIndex, type Indexable } from '../../../libs/transport/feed/indexes.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import { objectKinds } from '../caches.ts';
import type { ControllerContext } from '../context.ts';
import { grantWithdrawals } from './grants.ts';

const RECHECK_MS = 250;

const keysByNamespace = defineIndex((_item: unknown, key) => [splitKey(key).namespace]);

function within<Item>(source: Indexable<Item>, namespace: string): Item[] {
  return keysByNamespace(source, namespace).flatMap((key) => source.items.get(key) ?? []);
}

/** Empties each namespace that is marked for deletion, and then removes it. From the mark on nothing can be created in it. */
export function startNamespaceCleanup(term: Term, context: ControllerContext): void {
  const { pods, store, commit } = context;
  const namespaces = context.informer(kinds.Namespace);
  const informers = objectKinds.filter((kind) => kind.namespaced).map((kind) => context.informer(kind));
  const podRecords = { items: pods.pods, onChange: pods.onChange };
  const templates = { items: pods.templates, onChange: pods.onTemplateChange };

  function objectRemovals(name: string): Transaction[] {
    return informers.flatMap((informer) => within(informer, name)).map(deleteOrMark);
  }

  function podRemovals(name: string): Transaction[] {
    return within(podRecords, name).map((pod) => deletePod(pod));
  }

  function isEmpty(name: string): boolean {
    return [podRecords, templates, ...informers].every((source) => keysByNamespace(source, name).length === 0);
  }

  const queue = createTaskQueue({
    log: term.log,
    async handle(name) {
      const namespace = namespaces.items.get(name);
      if (!namespace || !metaOf(namespace).deletionTimestamp) return;
      // Pods go second, or a workload whose removal met another write would replace them.
      if (await commit(objectRemovals(name))) await commit(podRemovals(name));
      if (isEmpty(name)) {
        await Promise.all([pods, ...informers].map((cache) => cache.catchUp()));
        const isSpent = isEmpty(name) && (await commit(await grantWithdrawals(store, name)));
        if (isSpent && (await commit([[removeObject(namespace)]]))) return;
      }
      queue.addAfter(name, RECHECK_MS);
    },
  });
  for (const name of namespaces.items.keys()) queue.add(name);
  namespaces.onChange((name) => queue.add(name), term.signal);
  term.addRunnable('namespace clean-up', queue);
}
