import { create } from '@bufbuild/protobuf';
import { resolveSettings } from '../../libs/basics/process/settings.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { closing, startTestServices } from '../../test/support/services.ts';
import { start } from './main.ts';
import { createApiCaches } from './resources/reads/cache/caches.ts';
import { settings as apiSettings } from './settings.ts';

/** The real api on the real storage, with nothing acting on what is stored. */
export async function startApi() {
  const { context, store } = await startTestServices();
  const api = closing(await start(context, resolveSettings(apiSettings, { port: '0', tokenRecheck: '200ms' })));
  await api.ready();
  return { context, store, api, client: closing(await connect({ home: context.home, address: api.address })) };
}

/** api's caches, for a test that calls the resource core itself. */
export function cachesOver(store) {
  const following = new AbortController();
  closing({ close: () => following.abort() });
  return createApiCaches({ feedsOf: () => store, lifetime: () => following.signal });
}

export const configMap = (name: string, data: Record<string, string> = {}, metadata: object = {}) =>
  create(kinds.ConfigMap.schema, { metadata: { name, ...metadata }, data });

export const service = (name: string, nodePort = 0) =>
  create(kinds.Service.schema, { metadata: { name }, spec: { type: 'NodePort', ports: [{ port: 80, nodePort }] } });

export const pod = (name: string, container: object = {}) =>
  create(kinds.Pod.schema, {
    metadata: { name },
    spec: { containers: [{ name: 'main', command: ['true'], ...container }] },
  });
