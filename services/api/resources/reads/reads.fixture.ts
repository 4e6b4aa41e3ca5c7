import { create } from '@bufbuild/protobuf';
import { onTestFinished } from 'vitest';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { type AnyObject, kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Bus } from '../../../../libs/transport/bus/bus.ts';
import { connectStore } from '../../../../libs/transport/store/store.ts';
import { closing, createTestContext } from '../../../../test/support/services.ts';
import * as storage from '../../../storage/main.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { type ApiCachesOptions, createApiCaches } from './cache/caches.ts';
import { type ListOptions, listObjects } from './list.ts';
import { type EventBatch, type WatchOptions, watchObjects } from './watch.ts';

const ADMIN = { role: 'admin' } as Caller;

/** "+default/a=1" for an addition, with "~" for a modification and "-" for a deletion. */
export const describeEvents = ({ events }: Pick<EventBatch, 'events'>): string[] =>
  events.map(({ type, object }) => `${{ added: '+', modified: '~', deleted: '-' }[type]}${describeObject(object)}`);

export const describeObject = (object: AnyObject): string =>
  `${keyOf(metaOf(object))}=${metaOf(object).labels.value ?? ''}`;

/** The real storage, which can be restarted, and any number of replicas of api's read side. */
export async function startReads() {
  const context = await createTestContext();
  let leader = await storage.start(context, { store: '' });
  onTestFinished(() => leader.close());
  await leader.ready();
  const store = closing(connectStore(context));

  /** `hears` decides the fate of each batch of changes on the bus. */
  function startReplica({
    hears = (): boolean => true,
    ...options
  }: Partial<ApiCachesOptions> & { hears?(): boolean } = {}) {
    const bus: Bus = {
      ...context.bus,
      subscribe: (subject, handle, ...rest) =>
        context.bus.subscribe(
          subject,
          (message) => (!subject.includes('.changes.') || hears() ? handle(message) : undefined),
          ...rest,
        ),
    };
    const ownStore = closing(connectStore({ ...context, bus }));
    const scope = createScope();
    const { signal } = scope;
    onTestFinished(() => scope.abort());
    const caches = createApiCaches({ feedsOf: () => ownStore, lifetime: () => signal, ...options });
    const api = { store: ownStore, caches, authorizeAll: async () => {} } as unknown as Api;
    const defaults = { kind: kinds.ConfigMap, signal };
    return {
      stop: () => scope.abort(),
      list: (query: Partial<ListOptions> = {}, caller = ADMIN) => listObjects(api, caller, { ...defaults, ...query }),
      watch: (query: Partial<WatchOptions> = {}, caller = ADMIN) =>
        watchObjects(api, caller, { ...defaults, ...query }),
    };
  }

  /** Sets each ConfigMap's label "value" in one transaction, or with undefined deletes it. */
  async function write(values: Record<string, string | undefined>): Promise<bigint> {
    const operations = Object.entries(values).map(async ([name, value]) => {
      const stored = await store.getObject(kinds.ConfigMap, `default/${name}`);
      if (value === undefined) return removeObject(stored as AnyObject);
      const metadata = { ...(stored?.metadata ?? newMetadata({ namespace: 'default', name })), labels: { value } };
      return putObject(create(kinds.ConfigMap.schema, { metadata }));
    });
    return store.write(await Promise.all(operations));
  }

  async function restartStorage(meanwhile?: () => Promise<void>): Promise<void> {
    await leader.close();
    await meanwhile?.();
    leader = await storage.start(context, { store: '' });
    await leader.ready();
  }

  return { context, store, write, startReplica, restartStorage };
}

/** Reads a watch up to its `synced`, and leaves it open. */
export async function untilSynced(watch: AsyncIterator<EventBatch>): Promise<Pick<EventBatch, 'events' | 'revision'>> {
  const events: EventBatch['events'] = [];
  for (;;) {
    const { value: batch } = await watch.next();
    events.push(...batch.events);
    if (batch.synced) return { events, revision: batch.revision };
  }
}
