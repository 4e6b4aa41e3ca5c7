import { AuditSegmentSchema } from '../../../gen/berth/internal/v1/audit_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Caller } from '../auth/credentials.ts';
import { createRefusalLimit } from './refusal-limit.ts';
import { createSegmentWriter } from './segments.ts';

const FLUSH_DELAY_MS = 1_000;
const LAST_FLUSH_MS = 1_000;
const WAITING_MAX_BYTES = 8 * 1024 * 1024;
const OBJECTS_PER_ENTRY = 40;
const TEXT_MAX_LENGTH = 350;
/** The secret half of a token, or the body of a join token, should someone paste one where a name belongs. */
const TOKEN_SECRET = /(?<=:)[\w-]{43}(?![\w-])|(?<=berth\d{1,3}\.)[\w-]{64,}/g;

export interface AuditActor extends Pick<Caller, 'subject' | 'tokenId'> {
  readonly role: string;
}

/** What a call was about. It must never hold a value that could be secret. */
export interface AuditSummary {
  readonly objects?: readonly string[];
  readonly detail?: string;
  /** Set for a call that reports its failure in its response, and not as an error. */
  readonly outcome?: string;
}

interface AuditEvent extends AuditSummary {
  readonly atMs: number;
  readonly actor: AuditActor | undefined;
  readonly source: string | undefined;
  readonly action: string;
  readonly outcome: string;
}

export interface AuditLog {
  /** Returns at once. The entry is stored within a second, while the store takes writes. */
  record(event: AuditEvent): void;
  /** Resolves when what was recorded is stored, or could not be. */
  flush(): Promise<void>;
  close(): Promise<void>;
}

export const isRefusal = (outcome: string): boolean => outcome === 'Unauthenticated' || outcome === 'PermissionDenied';

/** Keeps the message only of a refusal. Any other error's message may quote a value from the request. */
export function failureSummary(error: unknown): AuditSummary & { readonly outcome: string } {
  if (!(error instanceof BerthError)) return { outcome: 'Internal' };
  return isRefusal(error.code) ? { outcome: error.code, detail: error.message } : { outcome: error.code };
}

function sanitize(text = ''): string {
  const safe = text.slice(0, 2 * TEXT_MAX_LENGTH).replace(TOKEN_SECRET, '…');
  return safe.length > TEXT_MAX_LENGTH ? `${safe.slice(0, TEXT_MAX_LENGTH)}…` : safe;
}

function* encodeEntries(event: AuditEvent): Iterable<Uint8Array> {
  const { atMs, actor, source, action, objects = [], detail, outcome } = event;
  const { subject, role, tokenId } = actor ?? {};
  const time = new Date(atMs).toISOString();
  const common = { time, subject: sanitize(subject), role, tokenId, source, action, outcome };
  // A call that failed gets one entry, so that it cannot push others out of the log by naming many objects.
  const listed = outcome === 'Ok' ? objects : objects.slice(0, OBJECTS_PER_ENTRY);
  const omitted = listed.length < objects.length ? [`and ${objects.length - listed.length} more`] : [];
  for (let from = 0; from === 0 || from < listed.length; from += OBJECTS_PER_ENTRY) {
    const named = [...listed.slice(from, from + OBJECTS_PER_ENTRY).map(sanitize), ...omitted];
    yield toBinary(AuditSegmentSchema, { entries: [{ ...common, objects: named, detail: sanitize(detail) }] });
  }
}

/** Stores entries in the background, so no call waits for it. Entries that cannot be stored go to `log`. */
export function createAuditLog({ store, log, maxBytes }: { store: Store; log: Logger; maxBytes: number }): AuditLog {
  const writer = createSegmentWriter(store, maxBytes);
  const refusals = createRefusalLimit((count) => {
    metrics.auditEntries.inc({ fate: 'suppressed' }, count);
    const detail = `${count} more refusals were not recorded`;
    enqueue({ atMs: Date.now(), actor: undefined, source: '', action: 'audit', outcome: 'PermissionDenied', detail });
  });
  const waiting: Uint8Array[] = [];
  let waitingBytes = 0;
  let timer: NodeJS.Timeout | undefined;
  const oneAtATime = createLimiter(1);
  let closed = false;
  metrics.auditEntries.inc({ fate: 'dropped' }, 0);

  function drop(entry: Uint8Array): void {
    metrics.auditEntries.inc({ fate: 'dropped' });
    log.warn({ audit: fromBinary(AuditSegmentSchema, entry).entries[0] }, 'audit entry not stored');
  }

  function flushSoon(): void {
    if (closed || waiting.length === 0) return;
    timer ??= setTimeout(async () => {
      await flush();
      timer = undefined;
      flushSoon();
    }, FLUSH_DELAY_MS).unref();
  }

  function enqueue(event: AuditEvent): void {
    for (const entry of encodeEntries(event)) {
      if (closed || waitingBytes >= WAITING_MAX_BYTES) drop(entry);
      else {
        waiting.push(entry);
        waitingBytes += entry.length;
      }
    }
    flushSoon();
  }

  /** Entries that arrive meanwhile wait for the next flush. Otherwise a steady stream of calls would cost a write each. */
  async function storeWaiting(): Promise<void> {
    for (let due = waiting.length; due > 0 && !closed; ) {
      const stored = waiting.splice(0, await writer.append(waiting));
      for (const { length } of stored) waitingBytes -= length;
      metrics.auditEntries.inc({ fate: 'stored' }, stored.length);
      due -= stored.length;
    }
  }

  function flush(): Promise<void> {
    return oneAtATime(storeWaiting).catch((error) => log.debug({ reason: messageOf(error) }, 'audit log waits'));
  }

  return {
    flush,
    record(event) {
      if (!isRefusal(event.outcome) || refusals.admits(event.source ?? '')) enqueue(event);
    },
    async close() {
      refusals.endWindow();
      await settlesWithin(LAST_FLUSH_MS, flush());
      closed = true;
      clearTimeout(timer);
      for (const entry of waiting.splice(0)) drop(entry);
    },
  };
}
