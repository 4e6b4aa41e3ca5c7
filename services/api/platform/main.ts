// api's part of the application platform. A `git push` enters at http-routes.ts, and goes through these in order:
//   git/       receives the push, and holds it open until its release has settled
//   sources/   checks the commit's files, and puts them in the blob store (blobs/)
//   releases/  stores a Release, which controller/platform/releases builds and deploys, and streams its progress
//   builds/    gives the build pod (builder/) its source, takes its slug and its report, and serves the slug to pods
// replication/ copies blobs and repositories to api's other replicas.
import { join } from 'node:path';
import { settlesWithin, sleep } from '../../../libs/basics/async/wait.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ServiceContext } from '../../../libs/transport/service/service.ts';
import type { Api } from '../context.ts';
import { clusterIdOf } from '../resources/first-start.ts';
import type { HttpServer } from '../transport/http/server.ts';
import { addAppService } from './app-service.ts';
import type { BlobStore } from './blobs/blob-store.ts';
import { type FolderStore, openFolderStore } from './blobs/folder.ts';
import { defaultSlugStore, openBlobs } from './blobs/open.ts';
import { replicate } from './blobs/replicated.ts';
import type { Platform } from './context.ts';
import { addAppRoutes } from './http-routes.ts';
import { editReplicaUrls } from './replication/addresses.ts';
import { createPeers } from './replication/peers.ts';

const WITHDRAW_TIMEOUT_MS = 1_000;

interface Options extends Pick<Platform, 'settings' | 'podLogs'> {
  readonly context: ServiceContext;
  readonly http: HttpServer;
}

/** Adds AppService and the HTTP routes. The result runs the platform's background work. */
export function serveApps(api: Api, { context, http, settings, podLogs }: Options) {
  const { home } = context;
  let blobs: BlobStore | undefined;
  let localBlobs: FolderStore | undefined;
  const platform: Platform = {
    ...api,
    home,
    settings,
    podLogs,
    peers: createPeers(api.store, context, { ownUrl: http.secureUrl, isBehindProxy: settings.apiHttpUrl !== '' }),
    httpUrl: () => settings.apiHttpUrl || http.url(),
    async localBlobs() {
      localBlobs ??= openFolderStore(join(defaultSlugStore(home), await clusterIdOf(api.store)));
      return localBlobs;
    },
    async blobs() {
      blobs ??= settings.slugStore
        ? await openBlobs(home, settings.slugStore, await clusterIdOf(api.store))
        : replicate(await platform.localBlobs(), platform.peers, api.log);
      return blobs;
    },
  };
  addAppService(platform);
  addAppRoutes(http, platform);
  const ca = context.keys.authority.certificate;
  const urlForPods = (): string => settings.apiHttpUrl || http.secureUrl();
  const isOnlyReplica = context.server?.alone ?? context.seat !== '';
  const others = (urls: string[]): string[] => (isOnlyReplica ? [] : urls.filter((url) => url !== urlForPods()));

  return {
    blobs: platform.blobs,
    /** Publishes this replica's URL for pods, and starts the loops. Fails if the slug store cannot be opened. */
    async start(term: Term): Promise<void> {
      if (settings.slugStore !== '') await platform.blobs();
      platform.peers.answerPresence(term.signal);
      await editReplicaUrls(api.store, ca, (urls) => [urlForPods(), ...others(urls)]);
      if (!platform.peers.isAlone) (await import('./replication/catch-up.ts')).startCatchingUp(term, platform, ca);
      term.addRunnable('slug sweep', async (signal) => {
        while (!signal.aborted) {
          await sleep(settings.slugSweepPeriod, signal);
          if (!signal.aborted) await (await import('./blobs/sweep.ts')).sweepUnusedFiles(platform);
        }
      });
    },
    /** Withdraws this replica's URL. One from --api-http-url stays listed, since other replicas may be behind it. */
    async close(): Promise<void> {
      if (!isOnlyReplica && !settings.apiHttpUrl)
        await settlesWithin(WITHDRAW_TIMEOUT_MS, editReplicaUrls(api.store, ca, others));
    },
  };
}
