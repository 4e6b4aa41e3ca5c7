import { ResourceService } from '../../gen/berth/v1/resource_service_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { type Kind, type ObjectOf, unwrap } from '../../libs/model/resources/kinds.ts';
import { formatNumber, keyOfObject } from '../format.ts';
import { type Loaded, useStream } from './use-stream.ts';

const OBJECTS_MAX = 25_000;

interface Filter {
  readonly namespace?: string;
  readonly name?: string;
  readonly labelSelector?: string;
  readonly node?: string;
}

/** The objects of a kind, kept up to date. With `false` for a filter, it waits. */
export function useWatch<Of extends Kind>(kind: Of, filter: Filter | false = {}): Loaded<ObjectOf<Of>[]> {
  const request = filter ? { ...filter, kind: kind.name, bookmarks: true } : undefined;
  return useStream(ResourceService.method.watch, request, {
    accumulate() {
      const objects = new Map<string, ObjectOf<Of>>();
      let isSynced = false;
      let revision = '';
      return {
        value: () => [...objects.values()],
        resumeFields: () => (revision === '' ? undefined : { revision }),
        add({ events, synced, revision: reached }) {
          revision = reached;
          for (const { resource, removed } of events) {
            const object = unwrap(resource) as ObjectOf<Of>;
            if (removed) objects.delete(keyOfObject(object));
            else objects.set(keyOfObject(object), object);
          }
          if (objects.size > OBJECTS_MAX) {
            const count = `more than ${formatNumber(OBJECTS_MAX)} ${kind.collection}`;
            const message = `there are ${count}, too many for a page; choose a namespace, or use the CLI`;
            throw new BerthError('OutOfRange', message);
          }
          isSynced ||= synced;
          return isSynced && (synced || events.length > 0);
        },
      };
    },
  });
}

/** One object. While there is none, that is an error. */
export function useObject<Of extends Kind>(kind: Of, name: string, namespace = ''): Loaded<ObjectOf<Of>> {
  const { value: found, error } = useWatch(kind, { name, namespace });
  if (found?.length !== 0) return { value: found?.[0], error };
  return { error: new BerthError('NotFound', `there is no ${kind.name} ${name}${namespace && ` in ${namespace}`}`) };
}

/** Several lists as one, once all have loaded. */
export function joined<Item>(lists: readonly Loaded<readonly Item[]>[]): Loaded<Item[]> {
  const value = lists.every((list) => list.value) ? lists.flatMap((list) => list.value ?? []) : undefined;
  return { value, error: lists.find((list) => list.error)?.error };
}
