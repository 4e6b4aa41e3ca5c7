import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import type { AnyObject } from '../../../../libs/model/resources/kinds.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { createBacklog } from './backlog.ts';
import { type Cursor, endOf, expired, formatCursor, type ObjectChange, parseCursor } from './cache/history.ts';
import {
  encodedSize,
  type ObjectSelection,
  openSelection,
  RESPONSE_BYTES,
  readPage,
  type SelectionOptions,
} from './selection.ts';
import { authorizeRead } from './visibility.ts';

/** How often an idle watch looks whether its revision has moved, or its tenant has gained or lost a namespace. */
const IDLE_CHECK_MS = 1_000;
const BOOKMARK_SPACING_MS = 2_000;

export interface WatchOptions extends SelectionOptions {
  /** A list's, an event's or a batch's. Without one, the watch begins with the present state. */
  readonly revision?: string;
  /** Also yield batches without events when the revision has moved. */
  readonly bookmarks?: boolean;
}

export interface ObjectEvent {
  /** Also for an object that enters or leaves the selection. */
  readonly type: 'added' | 'modified' | 'deleted';
  /** For a deletion, the last state that was selected, with the resourceVersion that it had. */
  readonly object: AnyObject;
  /** Where to resume after this event. Empty in the initial state. */
  readonly revision: string;
}

export interface EventBatch {
  readonly events: ObjectEvent[];
  /** Set once, when the initial state or the missed changes have been sent. */
  readonly synced: boolean;
  /** Where to resume after this batch. Empty until the initial state is complete. */
  readonly revision: string;
}

async function* initialState(selection: ObjectSelection, revision: bigint): AsyncGenerator<EventBatch> {
  const state = selection.cache.stateAt(revision);
  await selection.visibility.catchUp();
  for (let after: string | undefined = ''; after !== undefined; ) {
    const { objects, continueAfter } = readPage(selection, { state, revision, after, limit: Infinity });
    const events = objects.map((object): ObjectEvent => ({ type: 'added', object, revision: '' }));
    if (events.length > 0) yield { events, synced: false, revision: '' };
    after = continueAfter;
  }
  yield { events: [], synced: true, revision: `${revision}` };
}

/** What a change means to this watch, if anything. */
function eventsOf({ matches, visibility, show }: ObjectSelection, change: ObjectChange): ObjectEvent[] {
  const { key } = change;
  if (!visibility.isUnchangedSince(change.revision, key)) throw expired(change);
  const [previous, next] = [change.previous, change.next].map((cached) =>
    matches(key, cached) && visibility.isVisible(key, cached) ? cached : undefined,
  );
  const shown = next ?? previous;
  const type = previous && next ? 'modified' : next ? 'added' : 'deleted';
  return shown ? [{ type, object: show(shown), revision: formatCursor(change) }] : [];
}

/** Gathers the selection's changes after `start`, from history and then as they come, until `signal` aborts. */
function gatherChanges(selection: ObjectSelection, start: Cursor, signal: AbortSignal) {
  const { cache, matches, visibility } = selection;
  const backlog = createBacklog();
  const wakeup = createWakeup();
  let wasReset = false;

  function onChanges(changes: readonly ObjectChange[]): void {
    for (const change of changes) {
      const { key, previous, next } = change;
      if (matches(key, previous) && matches(key, next)) {
        backlog.add(change, visibility.isVisible(key, previous) === visibility.isVisible(key, next));
      } else if (matches(key, previous) || matches(key, next)) backlog.add(change, false);
    }
    if (!backlog.isEmpty()) wakeup.notify();
  }

  function onReset(): void {
    wasReset = true;
    wakeup.notify();
  }

  if (!cache.history().covers(start)) throw expired(start);
  onChanges(cache.history().after(start));
  cache.subscribe({ onChanges, onReset }, signal);
  return {
    /** `isAll` says that no more are waiting. `reached` is where a reader is who has been sent these. */
    take() {
      if (wasReset) throw expired(start);
      const changes = backlog.take();
      const isAll = backlog.isEmpty();
      return { changes, isAll, reached: (isAll ? undefined : changes.at(-1)) ?? endOf(selection.revision()) };
    },
    wait: () => wakeup.wait(signal, IDLE_CHECK_MS),
  };
}

async function* batchesOf(selection: ObjectSelection, from: Cursor | undefined, options: WatchOptions) {
  const { signal, bookmarks } = options;
  const start = from ?? endOf(selection.revision());
  const gathered = gatherChanges(selection, start, signal);
  if (!from) yield* initialState(selection, start.revision);

  let isSynced = !from;
  let sent = { revision: formatCursor(start), atMs: performance.now() };
  while (!signal.aborted) {
    const { changes, isAll, reached } = gathered.take();
    const revision = formatCursor(reached);
    const synced: boolean = isAll && !isSynced;
    const isBookmarkDue =
      bookmarks && revision !== sent.revision && performance.now() - sent.atMs > BOOKMARK_SPACING_MS;
    if (changes.length > 0 || synced || isBookmarkDue) await selection.visibility.catchUp();
    if (!selection.visibility.allowsReadingFrom(start)) throw expired(start);

    const events = changes.flatMap((change) => eventsOf(selection, change));
    const chunks = [...chunksOf(events, RESPONSE_BYTES, ({ object }) => encodedSize(object))];
    const last = chunks.pop() ?? [];
    for (const chunk of chunks) yield { events: chunk, synced: false, revision: chunk.at(-1)?.revision ?? '' };
    if (last.length > 0 || synced || isBookmarkDue) {
      yield { events: last, synced, revision };
      sent = { revision, atMs: performance.now() };
    }
    isSynced ||= synced;
    if (isAll) await gathered.wait();
  }
}

/**
 * Yields the present state, or the changes since `revision`, and then each change in order of revision. It ends when the
 * options' signal aborts. It fails as OutOfRange, at the start or later, if the changes to be sent are no longer known.
 */
export async function* watchObjects(api: Api, caller: Caller, options: WatchOptions): AsyncGenerator<EventBatch> {
  await authorizeRead(api, caller, 'watch', options);
  const from = options.revision ? parseCursor(options.revision) : undefined;
  const scope = createScope(options.signal);
  const scoped = { ...options, signal: scope.signal };
  try {
    yield* batchesOf(await openSelection(api, caller, scoped, from), from, scoped);
  } finally {
    scope.abort('over');
  }
}
