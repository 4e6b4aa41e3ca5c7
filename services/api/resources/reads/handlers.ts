// ResourceService's Get, List and Watch, as thin wrappers over the resource core.
import { type ResourceService, WatchEventType } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError, hasCode } from '../../../../libs/basics/errors/berth-error.ts';
import { requireKind, wrap } from '../../../../libs/model/resources/kinds.ts';
import type { Handlers } from '../../../../libs/transport/rpc/server.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { getObject } from './get.ts';
import { listObjects } from './list.ts';
import { type ObjectEvent, watchObjects } from './watch.ts';

const EVENT_TYPES = { added: WatchEventType.ADDED, modified: WatchEventType.MODIFIED, deleted: WatchEventType.DELETED };

function toMessage({ type, object, revision }: ObjectEvent) {
  return { resource: wrap(object), removed: type === 'deleted', type: EVENT_TYPES[type], revision };
}

export function readHandlers(api: Api): Pick<Handlers<typeof ResourceService, Caller>, 'get' | 'list' | 'watch'> {
  return {
    async get({ name, cluster }, { caller, signal }) {
      const kind = requireKind(name?.kind ?? '');
      return { resource: wrap(await getObject(api, caller, { ...name, kind, cluster, signal })) };
    },
    async list(request, { caller, signal }) {
      const kind = requireKind(request.kind);
      const { objects, ...page } = await listObjects(api, caller, { ...request, kind, signal });
      return { ...page, resources: objects.map(wrap) };
    },
    async *watch(request, { caller, signal }) {
      const kind = requireKind(request.kind);
      try {
        for await (const batch of watchObjects(api, caller, { ...request, kind, signal })) {
          yield { ...batch, events: batch.events.map(toMessage) };
        }
      } catch (cause) {
        if (request.revision !== '' || !hasCode(cause, 'OutOfRange')) throw cause;
        // This client may know nothing of revisions, but it does know to start again after Aborted.
        throw new BerthError('Aborted', 'the watch has missed some changes; start it again', { cause });
      }
    },
  };
}
