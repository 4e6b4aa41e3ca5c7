import type { JsonObject } from '@bufbuild/protobuf';
import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { PodService } from '../../../gen/berth/v1/pod_service_pb.ts';
import type { Problem, Resource } from '../../../gen/berth/v1/resource_pb.ts';
import { type ApplyResult, type DeleteResponse, ResourceService } from '../../../gen/berth/v1/resource_service_pb.ts';
import { hasCode, invalid } from '../../basics/errors/berth-error.ts';
import { type AnyObject, type Kind, kindOf, type ObjectOf, unwrap, wrap } from '../../model/resources/kinds.ts';
import { metaOf } from '../../model/resources/metadata.ts';
import type { Fence } from '../../transport/manager/term.ts';
import { createChannel } from '../../transport/rpc/channel.ts';
import { type Channel, type Client, createClient } from '../../transport/rpc/client.ts';
import { explainFailures } from './connection-errors.ts';
import type { ClusterAccess } from './contexts.ts';
import { type ClusterChoice, findCluster } from './find-cluster.ts';
import {
  type Filter,
  listWithRevision,
  type ObjectList,
  type WatchFilter,
  type WatchUpdate,
  watch,
} from './list-watch.ts';
import { authorityFor } from './proof.ts';

const APPLY_TIMEOUT_MS = 120_000;

export interface ConnectOptions extends ClusterChoice {
  /** An attached cluster for `get`, `list` and `watch` to read, in place of Berth's own. */
  readonly cluster?: string;
}

export interface ClientWriteOptions {
  /** Checks everything, and stores nothing. */
  readonly dryRun?: boolean;
  /** The write is refused once this term has ended. */
  readonly fence?: Fence;
}

export interface ClientDeleteOptions extends Pick<ClientWriteOptions, 'fence'> {
  readonly namespace?: string;
  readonly gracePeriodSeconds?: number;
  readonly force?: boolean;
  readonly deleteData?: boolean;
  /** The call fails as Aborted unless the stored object has these. */
  readonly preconditions?: { readonly uid?: string; readonly resourceVersion?: string };
}

export interface LogOptions {
  readonly namespace?: string;
  /** Left out, the pod's first. */
  readonly container?: string;
  /** Goes on until the container exits or `signal` aborts. */
  readonly follow?: boolean;
  /** The run before the last restart. */
  readonly previous?: boolean;
  /** Left out, everything that is kept. */
  readonly tailLines?: number;
  readonly signal?: AbortSignal;
}

/** The public API. Every call fails with a BerthError. */
export interface BerthClient {
  /** Creates or replaces the objects. If any is refused, none is stored. */
  apply(objects: readonly AnyObject[], options?: ClientWriteOptions): Promise<ApplyResult[]>;
  /** Fails as AlreadyExists if the name is in use. Like the next three, it resolves to the object as it is stored. */
  create<Item extends AnyObject>(object: Item, options?: ClientWriteOptions): Promise<Item>;
  /** Replaces all but the status. It fails as Aborted if the object has a resourceVersion or a uid that is out of date. */
  update<Item extends AnyObject>(object: Item, options?: ClientWriteOptions): Promise<Item>;
  /** Merges `patch` into the object's manifest: null removes a field, and a list replaces the whole list. */
  patch<Of extends Kind>(
    kind: Of,
    name: string,
    patch: JsonObject,
    options?: ClientWriteOptions & { namespace?: string },
  ): Promise<ObjectOf<Of>>;
  /** Replaces the status's conditions, with the preconditions of `update`. */
  updateStatus<Item extends AnyObject>(object: Item, options?: ClientWriteOptions): Promise<Item>;
  /** Undefined when there is no such object. */
  get<Of extends Kind>(kind: Of, name: string, namespace?: string): Promise<ObjectOf<Of> | undefined>;
  /** The objects as they were at one moment. */
  list<Of extends Kind>(kind: Of, filter?: Filter): Promise<ObjectOf<Of>[]>;
  /** The same, with the revision that `watch` can go on from. */
  listWithRevision<Of extends Kind>(kind: Of, filter?: Filter): Promise<ObjectList<ObjectOf<Of>>>;
  /**
   * The present state, or the changes since `revision`, and then each change. Once it is synced, it resumes after a
   * break of up to a minute. If it cannot, because its revision has expired, it fails: as OutOfRange if it was given
   * a revision, and otherwise as Aborted. `follow` lists again instead.
   */
  watch<Of extends Kind>(kind: Of, filter?: WatchFilter): AsyncIterable<WatchUpdate<ObjectOf<Of>>>;
  delete(kind: Kind, name: string, options?: ClientDeleteOptions): Promise<DeleteResponse>;
  /** A container's output, in pieces that need not end where lines or characters do. */
  logs(pod: string, options?: LogOptions): AsyncIterable<Uint8Array>;
  /** Exec, attach, port forwarding, sending to many pods, and usage. */
  readonly pods: Client<typeof PodService>;
  /** The same calls as the protocol has them. */
  readonly resources: Client<typeof ResourceService>;
  /** For a manager's election. */
  readonly leases: Client<typeof LeaseService>;
  /** For createClient, to reach the API's other services. */
  readonly channel: Channel;
  close(): void;
}

const subjectOf = (object: AnyObject): string => `${kindOf(object).name} ${metaOf(object).name}`;

function throwIfRefused(problems: readonly Problem[], subjects: readonly string[]): void {
  const refusals = problems
    .filter(({ warning }) => !warning)
    .map(({ index, field, message }) => `${subjects[index]}: ${field}: ${message}`);
  if (refusals.length > 0) invalid(refusals.join('\n'));
}

async function written<Item>(
  call: Promise<{ resource?: Resource; problems: Problem[] }>,
  subject: string,
): Promise<Item> {
  const { resource, problems } = await call;
  throwIfRefused(problems, [subject]);
  return unwrap(resource) as Item;
}

export async function connect(options: ConnectOptions = {}): Promise<BerthClient> {
  return connectTo(await findCluster(options), options);
}

export function connectTo(access: ClusterAccess, { cluster }: Pick<ConnectOptions, 'cluster'> = {}): BerthClient {
  const channel = explainFailures(createChannel({ ...access, ca: authorityFor(access) }), access.address);
  const resources = createClient(ResourceService, channel);
  const pods = createClient(PodService, channel);
  let isClosed = false;
  const reader = { resources, cluster, isClosed: () => isClosed };

  return {
    resources,
    pods,
    leases: createClient(LeaseService, channel),
    channel,
    close() {
      isClosed = true;
      channel.close();
    },
    async apply(objects, options) {
      const request = { ...options, resources: objects.map(wrap) };
      const { results, problems } = await resources.apply(request, { timeoutMs: APPLY_TIMEOUT_MS });
      throwIfRefused(problems, objects.map(subjectOf));
      return results;
    },
    create: (object, options) => written(resources.create({ ...options, resource: wrap(object) }), subjectOf(object)),
    update: (object, options) => written(resources.update({ ...options, resource: wrap(object) }), subjectOf(object)),
    updateStatus: (object, options) =>
      written(resources.updateStatus({ ...options, resource: wrap(object) }), subjectOf(object)),
    patch(kind, name, patch, { namespace = '', ...options } = {}) {
      const request = { ...options, name: { kind: kind.name, namespace, name }, mergePatch: JSON.stringify(patch) };
      return written(resources.patch(request), `${kind.name} ${name}`);
    },
    async get<Of extends Kind>(kind: Of, name: string, namespace = '') {
      try {
        return unwrap(
          (await resources.get({ cluster, name: { kind: kind.name, namespace, name } })).resource,
        ) as ObjectOf<Of>;
      } catch (error) {
        if (hasCode(error, 'NotFound')) return undefined;
        throw error;
      }
    },
    list: async (kind, filter) => (await listWithRevision(reader, kind, filter)).objects,
    listWithRevision: (kind, filter) => listWithRevision(reader, kind, filter),
    watch: (kind, filter) => watch(reader, kind, filter),
    async *logs(name, { signal, ...options } = {}) {
      try {
        for await (const { data } of pods.logs({ ...options, name }, { signal })) yield data;
      } catch (error) {
        if (!signal?.aborted) throw error;
      }
    },
    delete(kind, objectName, { namespace = '', preconditions, ...options } = {}) {
      const name = { kind: kind.name, namespace, name: objectName };
      const target = preconditions ? { conditionalNames: [{ ...preconditions, name }] } : { names: [name] };
      return resources.delete({ ...options, ...target });
    },
  };
}
