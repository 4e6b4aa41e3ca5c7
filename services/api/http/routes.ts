import type { Platform } from '../apps/platform.ts';
import type { Exchange, HttpServer } from './server.ts';

export const WEBHOOK_PATH = '/hooks/github';

const NAME = '(?<namespace>[-a-z0-9]{1,63})/(?<app>[-a-z0-9]{1,63})';
const REPOSITORY = `/${NAME}(\\.git)?`;
const APP = `/apps/${NAME}`;
const BUILD = `${APP}/releases/(?<release>\\d{1,9})`;
const SLUG = 'slugs/(?<digest>sha256:[0-9a-f]{64})';

type Load = () => Promise<(platform: Platform, exchange: Exchange) => Promise<void>>;

/** Each handler is loaded when it is first called, so a cluster without apps pays for none. */
const ROUTES: readonly (readonly [method: string, path: string, load: Load])[] = [
  ['GET', `${REPOSITORY}/info/refs`, async () => (await import('./git.ts')).advertise],
  ['POST', `${REPOSITORY}/(?<service>git-upload-pack)`, async () => (await import('./git.ts')).uploadPack],
  ['POST', `${REPOSITORY}/(?<service>git-receive-pack)`, async () => (await import('./git.ts')).receivePack],
  ['POST', WEBHOOK_PATH, async () => (await import('./github.ts')).takeWebhook],
  ['POST', `${APP}/releases`, async () => (await import('./artifacts.ts')).uploadFolder],
  ['GET', `${APP}/${SLUG}`, async () => (await import('./artifacts.ts')).getSlug],
  ['GET', `${BUILD}/(?<input>builder|source|cache)`, async () => (await import('./artifacts.ts')).getBuildInput],
  ['PUT', `${BUILD}/(cache|${SLUG})`, async () => (await import('./artifacts.ts')).putBuildOutput],
  ['POST', `${BUILD}/report`, async () => (await import('./artifacts.ts')).takeReport],
];

export function addAppRoutes(http: HttpServer, platform: Platform): void {
  for (const [method, path, load] of ROUTES) {
    http.route(method, new RegExp(`^${path}$`), async (exchange) => (await load())(platform, exchange));
  }
}
