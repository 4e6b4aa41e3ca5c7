import { ResourceService } from '../../../gen/berth/v1/resource_service_pb.ts';
import { isRefused } from '../../../libs/decisions/kinds/requests.ts';
import { unwrap, wrap } from '../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../libs/model/resources/metadata.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { locateName } from './lookup.ts';
import { readHandlers } from './reads/handlers.ts';
import { deleteObjects } from './writes/delete.ts';
import { updateStatus } from './writes/status.ts';
import type { WriteResult } from './writes/verbs.ts';
import { apply, createObject, patchObject, updateObject } from './writes/verbs.ts';
import { problemsOf } from './writes/write.ts';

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
    ...readHandlers(api),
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
