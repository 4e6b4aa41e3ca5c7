import type { ObjectMeta, OwnerReference } from '../../../gen/berth/v1/meta_pb.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { addToGroup, removeFromGroup } from '../../../libs/basics/collections/maps.ts';
import { deleteOrMark } from '../../../libs/decisions/kinds/definitions.ts';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import { PODS } from '../../../libs/model/pods/pod-record.ts';
import { findKind, type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import type { ChangeListener } from '../../../libs/transport/feed/listeners.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { remove, type Transaction } from '../../../libs/transport/store/operations.ts';
import { objectKinds } from '../caches.ts';
import type { ControllerContext } from '../context.ts';

/** A collection whose items can have owners: the objects of a kind, pods, or pod templates. */
interface DependentSource<Item> {
  readonly items: ReadonlyMap<string, Item>;
  onChange(listener: ChangeListener<Item>, signal: AbortSignal): void;
  metadataOf(item: Item): ObjectMeta;
  removal(item: Item): Transaction;
}

interface Dependent {
  readonly metadata: ObjectMeta;
  removal(): Transaction;
}

const ownersOf = (all: Dependent[]): OwnerReference[] => all.flatMap(({ metadata }) => metadata.ownerReferences);

/** Deletes objects, pods and templates once all of their owners are gone. */
export function startOwnerCleanup(term: Term, context: ControllerContext): void {
  const { pods } = context;
  const dependentsOf = new Map<string, Set<Dependent>>();
  const suspects = new Set<Dependent>();
  const wakeup = createWakeup();
  const cacheOf = (kind: Kind) => (kind === kinds.Pod ? pods : context.informer(kind));

  function exists(owner: OwnerReference, namespace: string): boolean {
    const kind = findKind(owner.kind);
    // Nothing can be said about an owner of a kind that Berth does not store.
    if (kind === undefined) return true;
    const key = keyOf({ namespace: kind.namespaced ? namespace : '', name: owner.name });
    const found = kind === kinds.Pod ? pods.pods.get(key) : context.informer(kind).items.get(key);
    return found !== undefined && (owner.uid === '' || metaOf(found).uid === owner.uid);
  }

  function isOrphan({ metadata }: Dependent): boolean {
    return !metadata.ownerReferences.some((owner) => exists(owner, metadata.namespace));
  }

  function examine(dependent: Dependent): void {
    if (!isOrphan(dependent)) return;
    suspects.add(dependent);
    wakeup.notify();
  }

  function examineDependents(uid: string): void {
    for (const dependent of dependentsOf.get(uid) ?? []) examine(dependent);
  }

  function track<Item>(source: DependentSource<Item>): void {
    const tracked = new Map<string, Dependent>();

    function forget(key: string): void {
      const dependent = tracked.get(key);
      if (dependent === undefined) return;
      tracked.delete(key);
      suspects.delete(dependent);
      for (const { uid } of dependent.metadata.ownerReferences) removeFromGroup(dependentsOf, uid, dependent);
    }

    const update: ChangeListener<Item> = (key, next, previous) => {
      const metadata = next && source.metadataOf(next);
      const before = previous && source.metadataOf(previous);
      if (metadata === before) return;
      forget(key);
      if (before && before.uid !== metadata?.uid) examineDependents(before.uid);
      if (metadata === undefined || metadata.ownerReferences.length === 0) return;
      const removal = (): Transaction => {
        const latest = source.items.get(key);
        return latest ? source.removal(latest) : [];
      };
      const dependent = { metadata, removal };
      tracked.set(key, dependent);
      for (const { uid } of metadata.ownerReferences) addToGroup(dependentsOf, uid, dependent);
      examine(dependent);
    };
    for (const [key, item] of source.items) update(key, item, undefined);
    source.onChange(update, term.signal);
  }

  for (const kind of objectKinds) track({ ...context.informer(kind), metadataOf: metaOf, removal: deleteOrMark });
  track({ items: pods.pods, onChange: pods.onChange, metadataOf: (pod) => pod.metadata, removal: deletePod });
  track({
    items: pods.templates,
    onChange: pods.onTemplateChange,
    metadataOf: ({ stored }) => metaOf(stored),
    // A pod that is still stopping needs its template, so a template is removed only after its last pod.
    removal: ({ key, entry }) =>
      context.isTemplateUsed(key) ? [] : [remove({ collection: PODS, key, ifRevision: entry.revision })],
  });
  pods.onChange((_key, _next, previous) => {
    const template = previous?.template;
    if (template === undefined || context.isTemplateUsed(template.key)) return;
    for (const { uid } of metaOf(template.stored).ownerReferences) examineDependents(uid);
  }, term.signal);

  async function collect(): Promise<void> {
    const due = [...suspects];
    // Feeds lag each other, so an owner may only seem to be missing. An owner that is missing after a catch-up is gone.
    const ownerKinds = new Set(ownersOf(due).map(({ kind }) => kind));
    await Promise.all([...ownerKinds].flatMap((name) => findKind(name) ?? []).map((kind) => cacheOf(kind).catchUp()));
    // A workload may have made pods just before it was deleted, and those need their templates too.
    await pods.catchUp();
    const orphans = due.filter((dependent) => suspects.delete(dependent) && isOrphan(dependent));
    let landed = false;
    try {
      landed = await context.commit(orphans.map((orphan) => orphan.removal()));
    } finally {
      if (!landed) for (const uid of new Set(ownersOf(orphans).map((owner) => owner.uid))) examineDependents(uid);
    }
  }

  term.addRunnable('owner clean-up', async (signal) => {
    while (!signal.aborted) await (suspects.size > 0 ? collect() : wakeup.wait(signal));
  });
}
