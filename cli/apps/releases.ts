import type { App, Release } from '../../gen/berth/v1/app_pb.ts';
import { APP_LABEL, appNames } from '../../libs/model/apps/names.ts';
import { numberOf } from '../../libs/model/apps/releases.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { isOwnedBy } from '../../libs/model/resources/metadata.ts';
import { type AppSession, fetchApp } from './app-session.ts';

/** Newest first. */
export async function fetchReleases(session: AppSession): Promise<Release[]> {
  const { namespace, app: name } = session.target;
  const app = await fetchApp(session);
  const labelled = await session.client.list(kinds.Release, { namespace, labelSelector: `${APP_LABEL}=${name}` });
  return labelled.filter((release) => isOwnedBy(release, app)).sort((a, b) => numberOf(b) - numberOf(a));
}

/** The release that is serving. Undefined before the first deploy. */
export async function fetchCurrentRelease({ client, target }: AppSession, app: App): Promise<Release | undefined> {
  const number = app.status?.currentRelease;
  return number ? client.get(kinds.Release, appNames.release(target.app, number), target.namespace) : undefined;
}
