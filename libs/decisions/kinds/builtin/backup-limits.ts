import type { Kind } from '../../../model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../model/resources/metadata.ts';
import { conflictGuard } from '../../../transport/store/conflict-guard.ts';
import { plainStorage } from '../kind-storage.ts';
import type { Draft, WriteRequest } from '../requests.ts';

/** Refuses what would give a tenant's namespace more than `max` of a kind. What a policy made is not counted. */
export function limitForTenants(kind: Kind, max: number) {
  return async (drafts: readonly Draft[], { store, tenantOf }: WriteRequest): Promise<void> => {
    const added = drafts.filter((draft) => !draft.existing && tenantOf(draft) !== '');
    for (const namespace of new Set(added.map(({ object }) => metaOf(object).namespace))) {
      const here = added.filter(({ object }) => metaOf(object).namespace === namespace);
      const guard = await conflictGuard(store, `${kind.collection}/${namespace}`);
      const stored = await plainStorage(kind).list(store, `${namespace}/`);
      const room = max - stored.filter((object) => !controllerOf(metaOf(object))).length;
      for (const { guards } of here) guards.push(guard);
      for (const { root } of here.slice(Math.max(0, room))) {
        root.at('metadata.name').refuse(`a tenant's namespace may have at most ${max} ${kind.collection}; delete one`);
      }
    }
  };
}
