import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../../libs/basics/process/home.ts';
import { appNames } from '../../../../libs/model/apps/names.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { readRouterListeners } from '../../../../libs/model/routes/router-listeners.ts';
import type { Platform } from '../context.ts';

const USUAL_PORTS = { http: 7401, https: 7443 };
const IMPLIED_PORTS = { http: 80, https: 443 };

async function portIn(file: string): Promise<number | undefined> {
  const text = (await readIfPresent(file))?.toString();
  return text === undefined ? undefined : Number(text.split(':').at(-1));
}

/** The app's URLs: each host name over HTTP, and then, if the app has a certificate, each over HTTPS. */
export async function urlsOf({ home, settings, store }: Platform, app: App): Promise<string[]> {
  const { data } = (await store.getObject(kinds.Secret, siblingKey(app, appNames.tls(metaOf(app).name)))) ?? {};
  const http = settings.appPort ?? (await portIn(homeFiles.httpAddress(home))) ?? USUAL_PORTS.http;
  const router = await readRouterListeners(home);
  const https = settings.appHttpsPort ?? (router ? (router.ports[1] ?? 0) : USUAL_PORTS.https);
  const on = (scheme: 'http' | 'https', port: number): string[] =>
    (app.status?.hosts ?? []).map((host) => `${scheme}://${host}${port === IMPLIED_PORTS[scheme] ? '' : `:${port}`}/`);
  // A router that picks a free port has none until it serves HTTPS.
  const isSecured = data?.['tls.crt']?.length && data['tls.key']?.length && https !== 0;
  return [...on('http', http), ...(isSecured ? on('https', https) : [])];
}
