import type { App } from '../../../gen/berth/v1/app_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Verb } from '../auth/access.ts';
import type { Caller } from '../auth/credentials.ts';
import type { Api } from '../context.ts';

export interface AppName {
  readonly namespace?: string;
  readonly app?: string;
}

export function readApp(store: Store, { namespace = '', app: name = '' }): Promise<App | undefined> {
  return store.getObject(kinds.App, keyOf({ namespace, name }));
}

/**
 * Reads an app, and authorizes the caller's action on it, for gRPC, git and uploads alike. A caller who is refused does
 * not learn whether the app exists.
 */
export async function appFor(api: Api, caller: Caller, verb: Verb, resource: string, target: AppName): Promise<App> {
  const [namespace, name] = [target.namespace || DEFAULT_NAMESPACE, target.app ?? ''];
  // Read first, or it could be the app of whoever took the namespace's name after the check.
  const app = await readApp(api.store, { namespace, app: name });
  await api.authorize(caller, verb, resource, namespace, name);
  if (app) return app;
  const advice = 'make it with "berth app create"';
  throw new BerthError('NotFound', `there is no app ${name} in namespace ${namespace}; ${advice}`);
}
