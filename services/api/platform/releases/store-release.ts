import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import type { Secret } from '../../../../gen/berth/v1/config_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { appNames } from '../../../../libs/model/apps/names.ts';
import { type NewReleaseSpec, numberOf, planRelease } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import { isOwnedBy, keyOf, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { retryConflicts } from '../../resources/conflicts.ts';

/** Reads the app and its config, and commits the transaction that `plan` returns. After a conflict it starts again. */
export async function updateApp<Planned extends { readonly transaction: Transaction }>(
  store: Store,
  target: App,
  plan: (current: { app: App; config: Secret | undefined }) => Planned | Promise<Planned>,
): Promise<Planned & { revision: bigint }> {
  const { name, uid } = metaOf(target);
  return retryConflicts(async () => {
    const [app, config] = await Promise.all([
      store.getObject(kinds.App, keyOf(metaOf(target))),
      store.getObject(kinds.Secret, siblingKey(target, appNames.config(name))),
    ]);
    if (app?.metadata?.uid !== uid) throw new BerthError('NotFound', `the app ${name} has been deleted`);
    const planned = await plan({ app, config });
    return { ...planned, revision: planned.transaction.length > 0 ? await store.write(planned.transaction) : 0n };
  });
}

/** Resolves to the new release's number. */
export async function createRelease(store: Store, app: App, spec: NewReleaseSpec): Promise<number> {
  return (await updateApp(store, app, (current) => planRelease({ ...current, spec }))).number;
}

export async function requireRelease(store: Store, app: App, number: number): Promise<Release> {
  const { name } = metaOf(app);
  const release = await store.getObject(kinds.Release, siblingKey(app, appNames.release(name, number)));
  if (release && isOwnedBy(release, app)) return release;
  throw new BerthError('NotFound', `${name} has no release v${number}`);
}

/** Newest first. */
export async function releasesOf(store: Store, app: App): Promise<Release[]> {
  const named = await listAll(store, kinds.Release, `${keyOf(metaOf(app))}-v`);
  return named.filter((release) => isOwnedBy(release, app)).sort((a, b) => numberOf(b) - numberOf(a));
}
