import { AppService } from '../../../gen/berth/v1/app_service_pb.ts';
import { appPath } from '../../../libs/model/apps/names.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import type { Verb } from '../auth/access.ts';
import type { Caller } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Platform } from './context.ts';
import { type AppName, appFor } from './find-app.ts';
import { WEBHOOK_PATH } from './http-routes.ts';
import { type AppRequest, cancelRelease, deploy, rollback, setConfig } from './releases/actions.ts';
import { followRelease } from './releases/follow.ts';
import { startOneOff } from './releases/one-off.ts';
import { requireRelease } from './releases/store-release.ts';
import { urlsOf } from './releases/urls.ts';

export function addAppService(platform: Platform): void {
  const { server, store } = platform;
  const requestFor = async (caller: Caller, verb: Verb, resource: string, target: AppName): Promise<AppRequest> => ({
    store,
    caches: platform.caches,
    app: await appFor(platform, caller, verb, resource, target),
    author: caller.subject,
  });

  const needs: Needs<typeof AppService> = {
    locateApp: 'checkedInside',
    setConfig: 'checkedInside',
    deploy: 'checkedInside',
    rollback: 'checkedInside',
    cancelRelease: 'checkedInside',
    followRelease: 'checkedInside',
    startOneOff: 'checkedInside',
  };
  server.add(AppService, needs, {
    async locateApp(request, { caller }) {
      const app = await appFor(platform, caller, 'get', 'apps/urls', request);
      const { namespace, name } = metaOf(app);
      const base = platform.httpUrl();
      return {
        urls: await urlsOf(platform, app),
        gitUrl: `${base}/${namespace}/${name}.git`,
        uploadUrl: `${base}${appPath(namespace, name)}/releases`,
        webhookUrl: base + WEBHOOK_PATH,
      };
    },
    setConfig: async (request, { caller }) => ({
      configVersion: await setConfig(await requestFor(caller, 'patch', 'apps/config', request), request),
    }),
    deploy: async (request, { caller }) => ({
      release: await deploy(await requestFor(caller, 'create', 'apps/deploy', request), request),
    }),
    rollback: async (request, { caller }) => ({
      release: await rollback(await requestFor(caller, 'create', 'apps/rollback', request), request.release),
    }),
    async cancelRelease(request, { caller }) {
      await cancelRelease(await requestFor(caller, 'create', 'releases/cancel', request), request.release);
      return {};
    },
    async *followRelease(request, { caller, signal }) {
      const app = await appFor(platform, caller, 'get', 'releases/log', request);
      await requireRelease(store, app, request.release);
      for await (const value of followRelease(platform, app, request.release, signal)) {
        if (value instanceof Uint8Array) yield { event: { case: 'output' as const, value } };
        else yield { event: { case: 'settled' as const, value } };
      }
    },
    async *startOneOff(request, { caller, signal }) {
      yield* startOneOff(platform, await appFor(platform, caller, 'create', 'apps/exec', request), signal);
    },
  });
}
