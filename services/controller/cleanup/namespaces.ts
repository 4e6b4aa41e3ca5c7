import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import { deleteOrMark } from '../../../libs/decisions/kinds/definitions.ts';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import { defineIndex, type Indexable } from '../../../libs/transport/feed/indexes.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { objectKinds } from '../caches.ts';
import type { ControllerContext } from '../context.ts';
import { grantWithdrawals } from './grants.ts';

const RECHECK_MS = 250;
/** The queue's one key. Marked namespaces are handled together, so that they share one reading of the tokens. */
const ALL_MARKED = '';

const keysByNamespace = defineIndex((_item: unknown, key) => [splitKey(key).namespace]);

function within<Item>(source: Indexable<Item>, namespace: string): Item[] {
  return keysByNamespace(source, namespace).flatMap((key) => source.items.get(key) ?? []);
}

/** Empties each namespace that is marked for deletion, and then removes it. From the mark on nothing can be created in it. */
export function startNamespaceCleanup(term: Term, context: ControllerContext): void {
  const { pods, commit } = context;
  const namespaces = context.informer(kinds.Namespace);
  const informers = objectKinds.filter((kind) => kind.namespaced).map((kind) => context.informer(kind));
  const podRecords = { items: pods.pods, onChange: pods.onChange };
  const templates = { items: pods.templates, onChange: pods.onTemplateChange };

  async function deleteContents(name: string): Promise<void> {
    const objects = informers.flatMap((informer) => within(informer, name));
    // Pods go second, or a workload whose removal met another write would replace them.
    if (await commit(objects.map(deleteOrMark))) await commit(within(podRecords, name).map((pod) => deletePod(pod)));
  }

  function isEmpty(namespace: Namespace): boolean {
    const { name } = metaOf(namespace);
    return [podRecords, templates, ...informers].every((source) => keysByNamespace(source, name).length === 0);
  }

  const queue = createTaskQueue({
    log: term.log,
    async handle() {
      const marked = [...namespaces.items.values()].filter((each) => metaOf(each).deletionTimestamp);
      if (marked.length === 0) return;
      await Promise.all(marked.map((each) => deleteContents(metaOf(each).name)));
      if (marked.some(isEmpty)) {
        await Promise.all([pods, ...informers].map((cache) => cache.catchUp()));
        const emptied = marked.filter(isEmpty);
        const withdrawals = await grantWithdrawals(context, new Set(emptied.map((each) => metaOf(each).name)));
        if (await commit(withdrawals)) await commit(emptied.map((each) => [removeObject(each)]));
      }
      queue.addAfter(ALL_MARKED, RECHECK_MS);
    },
  });
  queue.add(ALL_MARKED);
  namespaces.onChange((_name, next) => next?.metadata?.deletionTimestamp && queue.add(ALL_MARKED), term.signal);
  term.addRunnable('namespace clean-up', queue);
}
