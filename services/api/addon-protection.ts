import { isMessage } from '@bufbuild/protobuf';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { kinds } from '../../libs/resources/kinds.ts';
import { keyOf, metaOf } from '../../libs/resources/metadata.ts';
import type { Store } from '../../libs/store/store.ts';
import type { Found } from './lookup.ts';

/** An add-on stays while an app that is not being deleted with it still has its URL. */
export async function refuseLinkedAddons(store: Store, found: readonly (Found | undefined)[]): Promise<void> {
  const leaving = new Set(found.map((each) => each?.object.metadata?.uid));
  for (const { object } of found.filter((each) => each !== undefined)) {
    if (!isMessage(object, kinds.Addon.schema)) continue;
    const { namespace, name } = metaOf(object);
    for (const link of object.spec?.links ?? []) {
      const app = await store.getObject(kinds.App, keyOf({ namespace, name: link.app }));
      if (app === undefined || leaving.has(metaOf(app).uid)) continue;
      throw new BerthError(
        'FailedPrecondition',
        `add-on ${name} is linked to app ${link.app}; unlink it first, or use --force`,
      );
    }
  }
}
