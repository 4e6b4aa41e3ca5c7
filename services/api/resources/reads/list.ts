import { type Resource, ResourceSchema } from '../../../../gen/berth/v1/resource_pb.ts';
import type { ListRequest, WatchRequest } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { type Kind, kinds, requireKind, wrap } from '../../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../../libs/model/resources/metadata.ts';
import { matchesSelector, parseSelector } from '../../../../libs/model/resources/selectors.ts';
import type { CallContext } from '../../../../libs/transport/rpc/server.ts';
import { decodeObject } from '../../../../libs/transport/store/objects.ts';
import { pagesOf } from '../../../../libs/transport/store/pages.ts';
import { access, attachedClusterAccess } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import { redact } from '../../auth/redaction.ts';
import { visibilityFor } from '../../auth/tenant-access.ts';
import type { Api } from '../../context.ts';
import { viewIn } from './attached.ts';
import type { Item, View } from './views.ts';

const DEFAULT_PAGE_SIZE = 500;
const PAGE_SIZE_MAX = 5_000;
/** Under the 4 MiB that gRPC clients accept by default, with room for one more object of the largest size. */
const RESPONSE_BYTES = 2 * 1024 * 1024;
const WATCH_BACKLOG_MAX = 500_000;

interface Page {
  readonly resources: Resource[];
  readonly nextPageToken: string;
}

const prefixOf = (kind: Kind, namespace: string): string => (kind.namespaced && namespace ? `${namespace}/` : '');
const sizeOf = (resource: Resource): number => toBinary(ResourceSchema, resource).length;

async function* storedPages({ store }: Api, kind: Kind, request: ListRequest, after: string, limit: number) {
  const { labelSelector, namespace } = request;
  const query = { collection: kind.collection, prefix: prefixOf(kind, namespace), labelSelector, limit: limit + 1 };
  for await (const entries of pagesOf(store, { ...query, after })) {
    for (const entry of entries) yield { key: entry.key, object: () => decodeObject(kind, entry) };
  }
}

/** A pod's labels are partly its template's, so pods are selected here and not by storage. So is what is not stored. */
function* cachedPages(view: View, kind: Kind, { namespace, labelSelector }: ListRequest, after: string) {
  const selector = parseSelector(labelSelector);
  const prefix = prefixOf(kind, namespace);
  for (const key of view.keys()) {
    const item = key > after && key.startsWith(prefix) ? view.get(key) : undefined;
    if (item && matchesSelector(selector, item.labels)) yield { key, object: item.object };
  }
}

export function authorizeRead(
  api: Api,
  caller: Caller,
  verb: 'get' | 'list' | 'watch',
  kind: Kind,
  target: { cluster: string; namespace?: string; name?: string },
): Promise<void> {
  return api.authorizeAll(caller, [...attachedClusterAccess(target.cluster), access(verb, kind.collection, target)]);
}

export async function list(api: Api, request: ListRequest, { caller, signal }: CallContext<Caller>): Promise<Page> {
  const kind = requireKind(request.kind);
  await authorizeRead(api, caller, 'list', kind, request);
  if (request.pageSize < 0 || request.pageSize > PAGE_SIZE_MAX) {
    throw new BerthError('InvalidArgument', `a page holds at most ${PAGE_SIZE_MAX} objects`);
  }
  const limit = request.pageSize || DEFAULT_PAGE_SIZE;
  const after = Buffer.from(request.pageToken, 'base64url').toString();
  const found =
    kind === kinds.Pod || request.cluster !== ''
      ? cachedPages(await viewIn(api, request.cluster, kind, signal), kind, request, after)
      : storedPages(api, kind, request, after, limit);
  const visible = await visibilityFor(api, caller, kind);
  const resources: Resource[] = [];
  let bytes = 0;
  let lastKey = '';
  for await (const { key, object } of found) {
    if (!visible(key, object)) continue;
    if (resources.length >= limit || bytes >= RESPONSE_BYTES) {
      return { resources, nextPageToken: Buffer.from(lastKey).toString('base64url') };
    }
    const resource = wrap(redact(caller, object()));
    resources.push(resource);
    bytes += sizeOf(resource);
    lastKey = key;
  }
  return { resources, nextPageToken: '' };
}

interface WatchEvent {
  readonly resource: Resource;
  readonly removed: boolean;
}

/** A slow reader is sent each object's latest state, not every step, so what waits for it stays bounded. */
export async function* watch(
  api: Api,
  request: WatchRequest,
  { caller, signal }: CallContext<Caller>,
): AsyncIterable<{ events: WatchEvent[]; synced?: boolean }> {
  const kind = requireKind(request.kind);
  await authorizeRead(api, caller, 'watch', kind, request);
  const selector = parseSelector(request.labelSelector);
  const prefix = prefixOf(kind, request.namespace);
  if (request.node !== undefined && kind !== kinds.Pod) {
    throw new BerthError('InvalidArgument', 'only pods can be watched by node');
  }
  const isOnNode = ({ node }: Item): boolean => request.node === undefined || node === request.node;
  const isWatched = (key: string): boolean =>
    key.startsWith(prefix) && (request.name === '' || splitKey(key).name === request.name);
  const visible = await visibilityFor(api, caller, kind);
  const selected = (key: string, item: Item | undefined): Item | undefined =>
    item && isOnNode(item) && matchesSelector(selector, item.labels) && visible(key, item.object) ? item : undefined;

  const view = await viewIn(api, request.cluster, kind, signal);
  const wakeup = createWakeup();
  /** Changed keys, each with the object as the reader last saw it. */
  let due = new Map<string, Item | undefined>(
    view
      .keys()
      .filter(isWatched)
      .map((key) => [key, undefined]),
  );
  let overrun = false;
  view.onChange((key, previous) => {
    if (!isWatched(key) || due.has(key)) return;
    overrun ||= due.size >= WATCH_BACKLOG_MAX;
    if (!overrun) due.set(key, selected(key, previous));
    wakeup.notify();
  }, signal);

  function* eventsOf(
    changes: readonly (readonly [seen: Item | undefined, now: Item | undefined])[],
  ): Iterable<WatchEvent> {
    for (const [seen, now] of changes) {
      const item = now ?? seen;
      if (item) yield { resource: wrap(redact(caller, item.object())), removed: now === undefined };
    }
  }

  for (let first = true; !signal.aborted; first = false) {
    if (overrun) throw new BerthError('ResourceExhausted', 'the watch fell too far behind; start it again');
    const changes = [...due].map(([key, seen]) => [seen, selected(key, view.get(key))] as const);
    due = new Map();
    for (const events of chunksOf(eventsOf(changes), RESPONSE_BYTES, ({ resource }) => sizeOf(resource)))
      yield { events };
    if (first) yield { events: [], synced: true };
    await wakeup.wait(signal);
  }
}
