import { createHash, randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type Event, EventSchema, type Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Term } from '../../transport/manager/term.ts';
import { decodeObject } from '../../transport/store/objects.ts';
import type { Store } from '../../transport/store/store.ts';
import { DEFAULT_NAMESPACE, kinds } from './kinds.ts';
import { keyOf, metaOf, newMetadata, timestamp } from './metadata.ts';
import { putObject, targetOf } from './object-operations.ts';
import { checkNamespace, isOpen } from './open-namespaces.ts';

const FLUSH_PERIOD_MS = 250;
/** The most events in one flush. Events are informational, and must not slow a burst of real work. */
const PENDING_MAX = 100;
const REASON_MAX_LENGTH = 128;
const MESSAGE_MAX_LENGTH = 1024;

export interface NewEvent {
  readonly about: { readonly kind: string; readonly namespace: string; readonly name: string; readonly uid: string };
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
  /** Some readers are not shown the message, so the event's name must not let them check a guess at it. */
  readonly isConfidential?: boolean;
}

/**
 * Best effort: events are dropped beyond 400 distinct ones a second, and when the store is down. If an event reports a
 * write, record it only after the write is committed.
 */
export type EventRecorder = (event: NewEvent) => void;

function withEarlier(event: Event, earlier: Event | undefined): Event {
  return earlier ? { ...earlier, count: earlier.count + event.count, lastTimestamp: event.lastTimestamp } : event;
}

/** An event that is older than its namespace is about an object of an earlier namespace with the same name. */
function belongsIn(namespace: Namespace | undefined, { firstTimestamp }: Event): boolean {
  if (!isOpen(namespace)) return false;
  const createdMs = Date.parse(metaOf(namespace).creationTimestamp);
  return !(Date.parse(firstTimestamp) < createdMs && createdMs <= Date.now());
}

/** Stores events in batches for as long as the term lasts. A repeat raises the count of the first. */
export function startEventRecorder(term: Term, store: Store, component: string): EventRecorder {
  let pending = new Map<string, Event>();
  const secretSalt = randomUUID();

  function add(event: Event): void {
    const key = keyOf(metaOf(event));
    pending.set(key, withEarlier(event, pending.get(key)));
  }

  term.addWorkerLoop('events', FLUSH_PERIOD_MS, async () => {
    if (pending.size === 0) return;
    const due = [...pending.values()];
    pending = new Map();
    const stored = await store.get(
      due.flatMap((event) => [
        targetOf(event),
        { collection: kinds.Namespace.collection, key: metaOf(event).namespace },
      ]),
    );
    const writes = due.flatMap((event, index) => {
      const [earlier, namespaceEntry] = stored.slice(2 * index, 2 * index + 2);
      const namespace = namespaceEntry && decodeObject(kinds.Namespace, namespaceEntry);
      if (!belongsIn(namespace, event)) return [];
      const write = putObject(withEarlier(event, earlier && decodeObject(kinds.Event, earlier)));
      return { event, transaction: [checkNamespace(metaOf(event).namespace, namespace), write] };
    });
    const results = await store.commit(
      writes.map(({ transaction }) => transaction),
      term.fence,
    );
    for (const [index, { event }] of writes.entries()) if (results[index]?.revision === 0n) add(event);
  });

  return ({ about, type, reason, message, isConfidential }) => {
    if (pending.size >= PENDING_MAX) return;
    const now = timestamp();
    const salt = isConfidential ? secretSalt : '';
    const digest = createHash('sha256').update(`${salt}${about.uid}\n${reason}\n${message}`).digest('hex').slice(0, 12);
    const event = create(EventSchema, {
      metadata: newMetadata({
        namespace: about.namespace || DEFAULT_NAMESPACE,
        name: `${about.name.slice(0, 240)}.${digest}`,
      }),
      involvedObject: { kind: about.kind, namespace: about.namespace, name: about.name, uid: about.uid },
      type,
      reason: reason.slice(0, REASON_MAX_LENGTH),
      message: message.slice(0, MESSAGE_MAX_LENGTH),
      count: 1,
      firstTimestamp: now,
      lastTimestamp: now,
      reportingComponent: component,
    });
    add(event);
  };
}
