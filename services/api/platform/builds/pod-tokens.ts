import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { accessKeys, appNames } from '../../../../libs/model/apps/names.ts';
import { isBeingBuilt } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { secretMatcher } from '../../../../libs/transport/trust/secret-matcher.ts';
import type { Exchange } from '../../transport/http/server.ts';
import { readApp } from '../releases/store-release.ts';

// Checks the tokens that an app's own pods hold. The controller keeps each in a Secret, and it is valid only for the
// routes of its app or its release.

async function matchesToken(store: Store, token: string, owner: App | Release, secretName: string): Promise<boolean> {
  const secret = await store.getObject(kinds.Secret, siblingKey(owner, secretName));
  const expected = secret && isOwnedBy(secret, owner) ? secret.data[accessKeys.token] : undefined;
  return token !== '' && expected !== undefined && secretMatcher(expected)(token);
}

/** A slug token may download one app's slugs, for as long as the app exists. */
export async function requireSlugToken(store: Store, exchange: Exchange): Promise<App> {
  const app = await readApp(store, exchange.params);
  if (app && (await matchesToken(store, exchange.token, app, appNames.slugToken(metaOf(app).name)))) return app;
  throw new BerthError('Unauthenticated', "that is not this app's slug token");
}

/** A build token opens one release's source, slug and report, and its app's cache, until the build reports. */
export async function requireBuildToken(store: Store, exchange: Exchange): Promise<{ app: App; release: Release }> {
  const app = await readApp(store, exchange.params);
  const name = appNames.release(app?.metadata?.name ?? '', Number(exchange.params.release));
  const release = app && (await store.getObject(kinds.Release, siblingKey(app, name)));
  if (app && release && isOwnedBy(release, app) && isBeingBuilt(release) && !hasReported(release)) {
    if (await matchesToken(store, exchange.token, release, appNames.buildJob(name))) return { app, release };
  }
  throw new BerthError('Unauthenticated', 'that is not the token of a build that is under way');
}

export function hasReported({ status }: Release): boolean {
  return Boolean(status?.build || status?.message);
}
