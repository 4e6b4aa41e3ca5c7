import { auditRequest, type RequestAudit } from '../audit/requests.ts';
import type { Exchange, HttpServer } from '../transport/http/server.ts';
import type { Platform } from './platform.ts';
import { PEER_PATH } from './replication/peers.ts';

export const WEBHOOK_PATH = '/hooks/github';

const NAME = '(?<namespace>[-a-z0-9]{1,63})/(?<app>[-a-z0-9]{1,63})';
const REPOSITORY = `/${NAME}(\\.git)?`;
const APP = `/apps/${NAME}`;
const BUILD = `${APP}/releases/(?<release>\\d{1,9})`;
const SLUG = 'slugs/(?<digest>sha256:[0-9a-f]{64})';
const COPY = `${PEER_PATH}/slugs/(?<key>[\\w-]+/sha256-[0-9a-f]{64})`;

type Load = () => Promise<(platform: Platform, exchange: Exchange) => Promise<unknown>>;

const GIT_READ: RequestAudit = { action: 'git.Fetch', routine: true };
/** A build's pod does what the release that it builds has asked for. */
const OF_POD: RequestAudit = { action: 'http.Artifact', routine: true };
const OF_PEER: RequestAudit = { action: 'http.Copy', routine: true };

/** Each handler is loaded when it is first called, so a cluster without apps pays for none. */
const ROUTES: readonly (readonly [method: string, path: string, load: Load, audit?: RequestAudit])[] = [
  ['GET', `${REPOSITORY}/info/refs`, async () => (await import('./git/push.ts')).advertise, GIT_READ],
  [
    'POST',
    `${REPOSITORY}/(?<service>git-upload-pack)`,
    async () => (await import('./git/push.ts')).uploadPack,
    GIT_READ,
  ],
  [
    'POST',
    `${REPOSITORY}/(?<service>git-receive-pack)`,
    async () => (await import('./git/push.ts')).receivePack,
    { action: 'git.Push' },
  ],
  ['POST', WEBHOOK_PATH, async () => (await import('./git/github-webhook.ts')).takeWebhook, { action: 'http.Webhook' }],
  [
    'POST',
    `${APP}/releases`,
    async () => (await import('./builds/artifacts.ts')).uploadFolder,
    { action: 'http.Upload' },
  ],
  ['GET', `${APP}/${SLUG}`, async () => (await import('./builds/artifacts.ts')).getSlug],
  ['GET', `${BUILD}/(?<input>builder|source|cache)`, async () => (await import('./builds/artifacts.ts')).getBuildInput],
  ['PUT', `${BUILD}/(cache|${SLUG})`, async () => (await import('./builds/artifacts.ts')).putBuildOutput],
  ['POST', `${BUILD}/report`, async () => (await import('./builds/artifacts.ts')).takeReport],
  ['POST', `${REPOSITORY}/info/lfs/objects/batch`, async () => (await import('./git/push.ts')).refuseLfs, GIT_READ],
  ['GET', COPY, async () => (await import('./replication/peer-handlers.ts')).getCopy, OF_PEER],
  ['PUT', COPY, async () => (await import('./replication/peer-handlers.ts')).putCopy, OF_PEER],
  [
    'GET',
    `${PEER_PATH}${APP}/info/refs`,
    async () => (await import('./replication/peer-handlers.ts')).fetchCommits,
    OF_PEER,
  ],
  [
    'POST',
    `${PEER_PATH}${APP}/(?<service>git-upload-pack)`,
    async () => (await import('./replication/peer-handlers.ts')).fetchCommits,
    OF_PEER,
  ],
  ['PUT', `${PEER_PATH}${APP}/refs`, async () => (await import('./replication/peer-handlers.ts')).takeRefs, OF_PEER],
];

export function addAppRoutes(http: HttpServer, platform: Platform): void {
  for (const [method, path, load, audit = OF_POD] of ROUTES) {
    http.route(method, new RegExp(`^${path}$`), (exchange) =>
      auditRequest(platform, audit, exchange, async () => (await load())(platform, exchange)),
    );
  }
}
