import { createHash } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type Event, EventSchema } from '../../gen/berth/v1/cluster_pb.ts';
import type { Term } from '../manager/term.ts';
import { DEFAULT_NAMESPACE, kinds } from '../resources/kinds.ts';
import { keyOf, metaOf, newMetadata, timestamp } from '../resources/metadata.ts';
import { decodeObject, putObject } from '../store/operations.ts';
import type { Store } from '../store/store.ts';

const FLUSH_PERIOD_MS = 250;
/** For each flush. Events are a courtesy, and must not slow a burst of real work. */
const PENDING_MAX = 100;
const REASON_MAX_LENGTH = 128;
const MESSAGE_MAX_LENGTH = 1024;

export interface Notice {
  readonly about: { readonly kind: string; readonly namespace: string; readonly name: string; readonly uid: string };
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

/** Best effort: past 400 distinct events a second, or when the store is down, events are dropped. */
export type Recorder = (notice: Notice) => void;

/** Stores events in batches for as long as the term lasts. A repeat raises the count of the first. */
export function startRecorder(term: Term, store: Store, component: string): Recorder {
  let pending = new Map<string, Event>();

  term.addWorkerLoop('events', FLUSH_PERIOD_MS, async () => {
    if (pending.size === 0) return;
    const due = [...pending];
    pending = new Map();
    const stored = await store.get(due.map(([key]) => ({ collection: kinds.Event.collection, key })));
    const transactions = due.map(([, event], index) => {
      const entry = stored[index];
      if (entry === undefined) return [putObject(event)];
      const first = decodeObject(kinds.Event, entry);
      const repeated: Event = { ...first, count: first.count + event.count, lastTimestamp: event.lastTimestamp };
      return [putObject(repeated)];
    });
    await store.commit(transactions, term.fence);
  });

  return ({ about, type, reason, message }) => {
    if (pending.size >= PENDING_MAX) return;
    const now = timestamp();
    const digest = createHash('sha256').update(`${about.uid}\n${reason}\n${message}`).digest('hex').slice(0, 12);
    const event = create(EventSchema, {
      metadata: newMetadata({
        namespace: about.namespace || DEFAULT_NAMESPACE,
        name: `${about.name.slice(0, 240)}.${digest}`,
      }),
      involvedObject: { kind: about.kind, namespace: about.namespace, name: about.name, uid: about.uid },
      type,
      reason: reason.slice(0, REASON_MAX_LENGTH),
      message: message.slice(0, MESSAGE_MAX_LENGTH),
      firstTimestamp: now,
      lastTimestamp: now,
      reportingComponent: component,
    });
    const key = keyOf(metaOf(event));
    event.count = (pending.get(key)?.count ?? 0) + 1;
    pending.set(key, event);
  };
}
