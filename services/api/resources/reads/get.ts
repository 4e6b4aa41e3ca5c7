import type { AnyObject } from '../../../../libs/model/resources/kinds.ts';
import type { Caller } from '../../auth/credentials.ts';
import { redact } from '../../auth/redaction.ts';
import { visibilityFor } from '../../auth/tenant-access.ts';
import type { Api } from '../../context.ts';
import { locate, lookUp, notFound } from '../lookup.ts';
import { openCache } from './attached.ts';
import type { SelectionOptions } from './selection.ts';
import { authorizeRead } from './visibility.ts';

/** An empty namespace means the default one. */
export type GetOptions = Pick<SelectionOptions, 'kind' | 'cluster' | 'namespace' | 'name' | 'signal'>;

/** Fails as NotFound if there is no such object, or the caller may not know of it. */
export async function getObject(api: Api, caller: Caller, options: GetOptions): Promise<AnyObject> {
  await authorizeRead(api, caller, 'get', options);
  const { kind, cluster = '', namespace = '', name = '', signal } = options;
  const located = locate(kind, { namespace, name });
  // Berth's own objects come from the store, so that asking for one does not load its whole kind into this replica.
  const found =
    cluster === ''
      ? (await lookUp(api.store, [located]))[0]?.object
      : (await openCache(api, kind, cluster, signal)).objects.get(located.key)?.object();
  const isVisible = await visibilityFor(api, caller, kind);
  if (found && isVisible(located.key, () => found)) return redact(caller, found);
  throw notFound(located);
}
