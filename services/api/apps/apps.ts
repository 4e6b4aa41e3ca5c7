import { HttpAddressesSchema } from '../../../gen/berth/internal/v1/apps_pb.ts';
import { HTTP_ADDRESSES } from '../../../libs/apps/names.ts';
import { settlesWithin, sleep } from '../../../libs/async/wait.ts';
import { fromBinary } from '../../../libs/codec/codec.ts';
import type { Term } from '../../../libs/manager/term.ts';
import { encode } from '../../../libs/rpc/wire.ts';
import type { ServiceContext } from '../../../libs/service/service.ts';
import { put } from '../../../libs/store/operations.ts';
import type { Store } from '../../../libs/store/store.ts';
import type { Api } from '../api-context.ts';
import { clusterIdOf } from '../first-start.ts';
import { addAppRoutes } from '../http/routes.ts';
import type { HttpServer } from '../http/server.ts';
import { addAppService } from './app-service.ts';
import type { BlobStore } from './blobs/blob-store.ts';
import { openBlobs } from './blobs/open.ts';
import type { Platform } from './platform.ts';

const ADDRESSES_MAX = 8;
const WITHDRAW_TIMEOUT_MS = 1_000;

async function editAddresses(store: Store, ca: string | undefined, edit: (urls: string[]) => string[]): Promise<void> {
  for (let landed = false; !landed; ) {
    const [entry] = await store.get([HTTP_ADDRESSES]);
    const urls = edit(entry ? fromBinary(HttpAddressesSchema, entry.value).urls : []).slice(0, ADDRESSES_MAX);
    const target = { ...HTTP_ADDRESSES, ifRevision: entry?.revision ?? 0n };
    const [result] = await store.commit([[put(target, encode(HttpAddressesSchema, { urls, ca }))]]);
    landed = Boolean(result?.revision);
  }
}

/** Spares pods the wait for a replica that will not be back. */
export function forgetReplica(store: Store, ca: string | undefined, httpUrl: string): Promise<void> {
  return editAddresses(store, ca, (urls) => urls.filter((url) => url !== httpUrl));
}

interface Options extends Pick<Platform, 'settings' | 'podLogs'> {
  readonly context: ServiceContext;
  readonly http: HttpServer;
}

/** api's part of the application platform: AppService, git, uploads, webhooks and the slug store. */
export function serveApps(api: Api, { context, http, settings, podLogs }: Options) {
  let blobs: BlobStore | undefined;
  const platform: Platform = {
    ...api,
    home: context.home,
    settings,
    podLogs,
    httpUrl: () => settings.apiHttpUrl || http.url(),
    async blobs() {
      blobs ??= await openBlobs(context.home, settings.slugStore, await clusterIdOf(api.store));
      return blobs;
    },
  };
  addAppService(platform);
  addAppRoutes(http, platform);
  const ca = context.identity?.ca;
  const isAlone = context.server?.alone ?? context.seat !== '';
  const others = (urls: string[]): string[] => (isAlone ? [] : urls.filter((url) => url !== platform.httpUrl()));

  return {
    blobs: platform.blobs,
    /** Tells pods where this replica is. Fails if the slug store cannot be opened. */
    async start(term: Term): Promise<void> {
      if (settings.slugStore !== '') await platform.blobs();
      await editAddresses(api.store, ca, (urls) => [platform.httpUrl(), ...others(urls)]);
      term.addRunnable('slug sweep', async (signal) => {
        while (!signal.aborted) {
          await sleep(settings.slugSweepPeriod, signal);
          if (!signal.aborted) await (await import('./sweep.ts')).sweep(platform);
        }
      });
    },
    /** A URL that was given stays listed, since other replicas may be behind it. */
    async close(): Promise<void> {
      if (!isAlone && !settings.apiHttpUrl)
        await settlesWithin(WITHDRAW_TIMEOUT_MS, editAddresses(api.store, ca, others));
    },
  };
}
