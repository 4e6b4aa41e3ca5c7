import { ResourceService } from '../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { wrap } from '../../../libs/model/resources/kinds.ts';
import type { Needs } from '../auth/guard.ts';
import { redact } from '../auth/redaction.ts';
import { visibilityFor } from '../auth/tenant-access.ts';
import type { Api } from '../context.ts';
import { describeLocated, locateName, lookUp } from './lookup.ts';
import { viewIn } from './reads/attached.ts';
import { authorizeRead, list, watch } from './reads/list.ts';
import { apply } from './writes/apply.ts';
import { deleteResources } from './writes/delete.ts';

export function serveResources(api: Api): void {
  const needs: Needs<typeof ResourceService> = {
    apply: 'checkedInside',
    get: 'checkedInside',
    list: 'checkedInside',
    watch: 'checkedInside',
    delete: 'checkedInside',
  };
  api.server.add(ResourceService, needs, {
    apply: (request, { caller }) => apply(api, request, caller),
    async get({ name, cluster }, { caller, signal }) {
      const located = locateName(name);
      await authorizeRead(api, caller, 'get', located.kind, { ...name, cluster });
      const found =
        cluster === ''
          ? (await lookUp(api.store, [located]))[0]?.object
          : (await viewIn(api, cluster, located.kind, signal)).get(located.key)?.object();
      const visible = await visibilityFor(api, caller, located.kind);
      if (found === undefined || !visible(located.key, () => found))
        throw new BerthError('NotFound', `there is no ${describeLocated(located)}`);
      return { resource: wrap(redact(caller, found)) };
    },
    list: (request, context) => list(api, request, context),
    watch: (request, context) => watch(api, request, context),
    delete: (request, { caller }) => deleteResources(api, request, caller),
  });
}
