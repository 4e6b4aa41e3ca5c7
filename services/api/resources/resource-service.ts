import { ResourceService, WatchEventType } from '../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { isRefused } from '../../../libs/decisions/kinds/requests.ts';
import { requireKind, unwrap, wrap } from '../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../libs/model/resources/metadata.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { locateName } from './lookup.ts';
import { getObject } from './reads/get.ts';
import { listObjects } from './reads/list.ts';
import { type ObjectEvent, watchObjects } from './reads/watch.ts';
import { deleteObjects } from './writes/delete.ts';
import { apply, createObject, patchObject, updateObject, updateStatus, type WriteResult } from './writes/verbs.ts';
import { problemsOf } from './writes/write.ts';

const EVENT_TYPES = { added: WatchEventType.ADDED, modified: WatchEventType.MODIFIED, deleted: WatchEventType.DELETED };

function toMessage({ type, object, revision }: ObjectEvent) {
  return { resource: wrap(object), removed: type === 'deleted', type: EVENT_TYPES[type], revision };
}

const toResponse = ({ object, problems }: WriteResult) => ({ resource: object && wrap(object), problems });

/** The resource core over gRPC, and so over JSON. The core authorizes each call. */
export function serveResources(api: Api): void {
  const needs: Needs<typeof ResourceService> = {
    apply: 'checkedInside',
    create: 'checkedInside',
    update: 'checkedInside',
    patch: 'checkedInside',
    updateStatus: 'checkedInside',
    get: 'checkedInside',
    list: 'checkedInside',
    watch: 'checkedInside',
    delete: 'checkedInside',
  };
  api.server.add(ResourceService, needs, {
    async apply(request, { caller }) {
      const drafts = await apply(api, caller, request.resources.map(unwrap), request);
      const results = drafts.map(({ kind, key, plan }) => ({
        name: { kind: kind.name, ...splitKey(key) },
        outcome: plan?.outcome,
        generation: plan?.result.metadata?.generation,
      }));
      return { results: isRefused(drafts) ? [] : results, problems: problemsOf(drafts) };
    },
    create: (request, { caller }) => createObject(api, caller, unwrap(request.resource), request).then(toResponse),
    update: (request, { caller }) => updateObject(api, caller, unwrap(request.resource), request).then(toResponse),
    updateStatus: (request, { caller }) =>
      updateStatus(api, caller, unwrap(request.resource), request).then(toResponse),
    async patch(request, { caller }) {
      // Loaded here, since nothing else in api needs a YAML parser.
      const { readMergePatch } = await import('../../../libs/decisions/manifest/merge-patch.ts');
      const patch = readMergePatch(request.mergePatch);
      return toResponse(await patchObject(api, caller, locateName(request.name), patch, request));
    },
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
    async delete(request, { caller }) {
      const { conditionalNames } = request;
      const names = [...conditionalNames.map(({ name }) => name ?? {}), ...request.names];
      const targets = names.map((name, index) => ({ ...locateName(name), preconditions: conditionalNames[index] }));
      const existed = await deleteObjects(api, caller, targets, request);
      return {
        deleted: names.filter((_, index) => existed[index]),
        notFound: names.filter((_, index) => !existed[index]),
      };
    },
  });
}
