import { isMessage } from '@bufbuild/protobuf';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { type Found, listAll } from './lookup.ts';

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

/**
 * A link names its app, so it has to go with the app, or the next app of that name would be given the data. Returns the
 * writes for each of `found`. Each drops the links of all that are leaving, so apps that share an add-on conflict once.
 */
export async function unlinkLeavingApps(store: Store, found: readonly (Found | undefined)[]): Promise<Transaction[]> {
  const apps = found.map((each) =>
    each && isMessage(each.object, kinds.App.schema) ? metaOf(each.object) : undefined,
  );
  const leaving = new Set(apps.map((app) => app && keyOf(app)));
  const writes = new Map<string, Transaction>();
  for (const namespace of new Set(apps.flatMap((app) => app?.namespace ?? []))) {
    for (const addon of await listAll(store, kinds.Addon, `${namespace}/`)) {
      const { spec } = addon;
      const gone = new Set(
        spec?.links.map(({ app }) => keyOf({ namespace, name: app })).filter((key) => leaving.has(key)),
      );
      if (spec === undefined || gone.size === 0) continue;
      const links = spec.links.filter(({ app }) => !gone.has(keyOf({ namespace, name: app })));
      const metadata = { ...metaOf(addon), generation: metaOf(addon).generation + 1 };
      const unlinked = { ...addon, metadata, spec: { ...spec, links } };
      for (const key of gone) writes.set(key, [...(writes.get(key) ?? []), putObject(unlinked)]);
    }
  }
  return apps.map((app) => (app && writes.get(keyOf(app))) ?? []);
}
