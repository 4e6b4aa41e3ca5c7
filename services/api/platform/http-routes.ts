import { auditHttpRequest, type HttpAuditRule } from '../audit/http-auditor.ts';
import type { Exchange, HttpServer } from '../transport/http/server.ts';
import type { Platform } from './context.ts';
import { PEER_PATH } from './replication/peers.ts';

export const WEBHOOK_PATH = '/hooks/github';

const NAME = '(?<namespace>[-a-z0-9]{1,63})/(?<app>[-a-z0-9]{1,63})';
const REPOSITORY = `/${NAME}(\\.git)?`;
const APP = `/apps/${NAME}`;
const BUILD = `${APP}/releases/(?<release>\\d{1,9})`;
const SLUG = 'slugs/(?<digest>sha256:[0-9a-f]{64})';
const COPY = `${PEER_PATH}/slugs/(?<key>[\\w-]+/sha256-[0-9a-f]{64})`;

type Handler = (platform: Platform, exchange: Exchange) => Promise<unknown>;

const GIT_READ: HttpAuditRule = { action: 'git.Fetch', onlyIfRefused: true };
/** Routine, because a pod only carries out a release whose creation was audited. */
const FROM_POD: HttpAuditRule = { action: 'http.Artifact', onlyIfRefused: true };
const FROM_PEER: HttpAuditRule = { action: 'http.Copy', onlyIfRefused: true };

/** Each handler's module is loaded when it is first called, so a cluster without apps pays for none. */
export function addAppRoutes(http: HttpServer, platform: Platform): void {
  function routesTo<Name extends string>(load: () => Promise<Record<Name, Handler>>) {
    return (method: string, path: string, name: NoInfer<Name>, audit: HttpAuditRule): void =>
      http.route(method, new RegExp(`^${path}$`), (exchange) =>
        auditHttpRequest(platform, audit, exchange, async () => (await load())[name](platform, exchange)),
      );
  }

  const git = routesTo(() => import('./git/push.ts'));
  git('GET', `${REPOSITORY}/info/refs`, 'infoRefs', GIT_READ);
  git('POST', `${REPOSITORY}/(?<service>git-upload-pack)`, 'uploadPack', GIT_READ);
  git('POST', `${REPOSITORY}/(?<service>git-receive-pack)`, 'receivePack', { action: 'git.Push' });
  git('POST', `${REPOSITORY}/info/lfs/objects/batch`, 'refuseLfs', GIT_READ);

  const github = routesTo(() => import('./git/github-webhook.ts'));
  github('POST', WEBHOOK_PATH, 'handleWebhook', { action: 'http.Webhook' });

  const upload = routesTo(() => import('./sources/upload.ts'));
  upload('POST', `${APP}/releases`, 'uploadFolder', { action: 'http.Upload' });

  const builds = routesTo(() => import('./builds/pod-handlers.ts'));
  builds('GET', `${BUILD}/(?<input>builder|source|cache)`, 'getBuildInput', FROM_POD);
  builds('PUT', `${BUILD}/(cache|${SLUG})`, 'putBuildOutput', FROM_POD);
  builds('POST', `${BUILD}/report`, 'postBuildReport', FROM_POD);
  builds('GET', `${APP}/${SLUG}`, 'getSlug', FROM_POD);

  const peers = routesTo(() => import('./replication/peer-handlers.ts'));
  peers('GET', COPY, 'getCopy', FROM_PEER);
  peers('PUT', COPY, 'putCopy', FROM_PEER);
  peers('GET', `${PEER_PATH}${APP}/info/refs`, 'serveCommits', FROM_PEER);
  peers('POST', `${PEER_PATH}${APP}/(?<service>git-upload-pack)`, 'serveCommits', FROM_PEER);
  peers('PUT', `${PEER_PATH}${APP}/refs`, 'putRefs', FROM_PEER);
}
