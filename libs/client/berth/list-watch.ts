// The client's lists and watches, which go on from where they were after a break in the connection.
import { type ResourceService, type WatchEvent, WatchEventType } from '../../../gen/berth/v1/resource_service_pb.ts';
import { sleep } from '../../basics/async/wait.ts';
import { BerthError, hasCode } from '../../basics/errors/berth-error.ts';
import { type Kind, type ObjectOf, unwrap } from '../../model/resources/kinds.ts';
import type { Client } from '../../transport/rpc/client.ts';

const PAGE_SIZE = 2_000;
const LIST_RETRIES_MAX = 5;
export const RETRY_PERIOD_MS = 500;
const RETRIES_MAX = 120;

export interface Filter {
  /** Left out, every namespace. */
  readonly namespace?: string;
  /** In kubectl's syntax. */
  readonly labelSelector?: string;
}

export interface ObjectList<Item> {
  readonly objects: Item[];
  readonly revision: string;
}

export interface WatchFilter extends Filter {
  readonly name?: string;
  /** A list's or an update's. The changes after it come in place of the initial state. */
  readonly revision?: string;
  /** Also yield updates without changes, for a caller that saves the latest revision. */
  readonly bookmarks?: boolean;
  readonly signal?: AbortSignal;
  /** Called once for each break. */
  onInterruption?(error: BerthError): void;
}

export interface WatchChange<Item> {
  /** For a deletion, its last state. */
  readonly object: Item;
  /** An object that enters or leaves the selector counts as added or deleted. */
  readonly type: 'added' | 'modified' | 'deleted';
  /** Whether `type` is "deleted". */
  readonly removed: boolean;
}

export interface WatchUpdate<Item> {
  readonly changes: readonly WatchChange<Item>[];
  /** True on the update that completes the initial state, or the changes since the given revision. */
  readonly synced: boolean;
  /** Where a later watch can resume. Empty until the initial state is complete. */
  readonly revision: string;
}

interface Reader {
  readonly resources: Pick<Client<typeof ResourceService>, 'list' | 'watch'>;
  readonly cluster?: string;
  /** A call on a closed client fails as a broken one does, but must not be tried again. */
  isClosed(): boolean;
}

/** Whether to try a failed stream again. `retries` counts this try. */
export function isTransientBreak(error: unknown, retries: number): error is BerthError {
  return hasCode(error, 'Unavailable', 'Aborted', 'Cancelled', 'ResourceExhausted') && retries <= RETRIES_MAX;
}

export async function listWithRevision<Of extends Kind>(
  { resources, cluster, isClosed }: Reader,
  kind: Of,
  filter: Filter = {},
): Promise<ObjectList<ObjectOf<Of>>> {
  let objects: ObjectOf<Of>[] = [];
  for (let pageToken = '', retries = 0; ; ) {
    try {
      const page = await resources.list({ ...filter, cluster, kind: kind.name, pageSize: PAGE_SIZE, pageToken });
      for (const resource of page.resources) objects.push(unwrap(resource) as ObjectOf<Of>);
      if (page.nextPageToken === '') return { objects, revision: page.revision };
      pageToken = page.nextPageToken;
    } catch (error) {
      if (isClosed() || ++retries > LIST_RETRIES_MAX) throw error;
      if (hasCode(error, 'OutOfRange')) [objects, pageToken] = [[], ''];
      else if (pageToken !== '' && isTransientBreak(error, retries)) await sleep(RETRY_PERIOD_MS);
      else throw error;
    }
  }
}

/** A server of release 0.1 sends no type. */
function toChange<Item>({ resource, removed, type }: WatchEvent): WatchChange<Item> {
  const object = unwrap(resource) as Item;
  return { object, removed, type: removed ? 'deleted' : type === WatchEventType.ADDED ? 'added' : 'modified' };
}

export async function* watch<Of extends Kind>(
  { resources, cluster, isClosed }: Reader,
  kind: Of,
  { revision = '', bookmarks, signal, onInterruption, ...filter }: WatchFilter = {},
): AsyncGenerator<WatchUpdate<ObjectOf<Of>>> {
  const isFromStart = revision === '';
  let isSynced = false;
  for (let retries = 0; !signal?.aborted; await sleep(RETRY_PERIOD_MS, signal)) {
    const request = { ...filter, cluster, kind: kind.name, revision, bookmarks: true };
    try {
      for await (const response of resources.watch(request, { signal })) {
        // A server of release 0.1 ignores the revision, and its initial state would hide what was deleted meanwhile.
        if (request.revision !== '' && response.revision === '') {
          throw new BerthError('OutOfRange', 'this server cannot resume a watch; list again');
        }
        [revision, retries] = [response.revision, 0];
        const synced: boolean = response.synced && !isSynced;
        isSynced ||= synced;
        const changes = response.events.map(toChange<ObjectOf<Of>>);
        if (changes.length > 0 || synced || bookmarks) yield { changes, synced, revision };
      }
      if (revision === '') return;
    } catch (error) {
      if (signal?.aborted) return;
      // A caller that named no revision knows nothing of expiry. It gets the code for a watch that must start again.
      if (isFromStart && revision !== '' && hasCode(error, 'OutOfRange')) {
        throw new BerthError('Aborted', error.message, { cause: error });
      }
      if (revision === '' || isClosed() || !isTransientBreak(error, ++retries)) throw error;
      if (retries === 1) onInterruption?.(error);
    }
  }
}
