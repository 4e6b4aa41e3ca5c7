import { randomBytes } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import { type Secret, SecretSchema } from '../../../../gen/berth/v1/config_pb.ts';
import type { Deployment } from '../../../../gen/berth/v1/workload_pb.ts';
import { APP_LABEL, accessKeys, HTTP_ADDRESSES } from '../../../../libs/model/apps/names.ts';
import { numberOf, ownedMetadata } from '../../../../libs/model/apps/releases.ts';
import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, own } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import type { TaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';

/** What the controllers of apps and releases share. */
export interface AppContext extends ControllerContext {
  deploymentsOf(app: App): Deployment[];
  /** Newest first. */
  releasesOf(app: App): Release[];
  /** Also true while the app's namespace is not in the cache, which is the safer guess. */
  belongsToTenant(app: App): boolean;
  /** Where pods reach api's HTTP side. */
  apiUrls(): readonly string[];
  /** The CA certificate for those URLs. Empty while they are plain HTTP. */
  apiAuthority(): string;
  onApiUrlsChange(listener: () => void): void;
  /** Queues an app whenever an object of these kinds that has the app's label changes. */
  requeueOn(queue: TaskQueue, ...watched: Kind[]): void;
}

export function createAppContext(term: Term, context: ControllerContext): AppContext {
  const addresses = context.httpAddresses;
  return {
    ...context,
    deploymentsOf: (app) => context.owned(app, kinds.Deployment),
    releasesOf: (app) => context.owned(app, kinds.Release).sort((a, b) => numberOf(b) - numberOf(a)),
    belongsToTenant(app) {
      const namespace = context.informer(kinds.Namespace).items.get(metaOf(app).namespace);
      return namespace === undefined || ownerOf(namespace) !== '';
    },
    apiUrls: () => addresses.items.get(HTTP_ADDRESSES.key)?.urls ?? [],
    apiAuthority: () => addresses.items.get(HTTP_ADDRESSES.key)?.ca ?? '',
    onApiUrlsChange: (listener) => addresses.onChange(listener, term.signal),
    requeueOn(queue, ...watched) {
      for (const kind of watched) {
        context.informer(kind).onChange((_key, next, previous) => {
          const { namespace, labels } = metaOf(next ?? previous ?? {});
          const name = own(labels, APP_LABEL);
          if (name) queue.add(keyOf({ namespace, name }));
        }, term.signal);
      }
    },
  };
}

/** The Secret with which pods call api's HTTP side. An existing Secret keeps its token. */
export function accessSecret(context: AppContext, owner: App | Release, name: string): Secret {
  const kept = context.sibling(owner, kinds.Secret, name)?.data[accessKeys.token];
  const data = {
    [accessKeys.token]: kept ?? Buffer.from(randomBytes(32).toString('base64url')),
    [accessKeys.urls]: Buffer.from(context.apiUrls().join(' ')),
    ...(context.apiAuthority() && { [accessKeys.ca]: Buffer.from(context.apiAuthority()) }),
  };
  return create(SecretSchema, { metadata: ownedMetadata(owner, name), data });
}
