// What each capture of a volume changed, so that a replica can catch up from any version that the log reaches back to.
import { randomUUID } from 'node:crypto';
import { type ByteSpan, endOf, merged } from '../transfer/blocks/spans.ts';

/** For all but the newest entry. Past either limit the log keeps less detail. It never leaves out a change. */
export const LOG_LIMITS = { entries: 32, spans: 65_536 };
/** The most spans that a replica takes in one list. */
export const SENT_SPANS_MAX = 2 ** 20;
const EPOCHS_MAX = 8;
const COARSE_GAP_MIN_BYTES = 64 * 1024;

interface LogEntry {
  /** The spans cover all that changed after the entry before, up to this sequence number. */
  readonly sequence: number;
  readonly spans: readonly ByteSpan[];
  /** They also cover gaps between the changes. */
  readonly isCoarse?: boolean;
}

/**
 * A version is "epoch.sequence", and names one content of the image for good. Each process that adds to a log does so
 * under an epoch of its own, so two nodes that go on from the same version never give one name to different data.
 */
export interface ChangeLog {
  /** Oldest first, each with the last sequence number that this log has of it. */
  readonly epochs: readonly { readonly name: string; readonly last: number }[];
  /** The oldest version that the entries lead on from. */
  readonly first: number;
  readonly entries: readonly LogEntry[];
}

export const newEpoch = (): string => randomUUID().replaceAll('-', '').slice(0, 16);

function parse(version: string): { name: string; last: number } | undefined {
  const [, name, sequence] = /^(\w+)\.(\d+)$/.exec(version) ?? [];
  return name === undefined ? undefined : { name, last: Number(sequence) };
}

/** A log of a clone that holds this version, or else content that no replica is known to have. */
export function startLog(version = ''): ChangeLog {
  const epoch = parse(version) ?? { name: newEpoch(), last: 0 };
  return { epochs: [epoch], first: epoch.last, entries: [] };
}

export function versionOf({ epochs }: ChangeLog): string {
  return `${epochs.at(-1)?.name}.${epochs.at(-1)?.last}`;
}

/** Undefined unless the log leads from this version to its own. */
export function sequenceOf(log: ChangeLog, version: string): number | undefined {
  const { name, last = -1 } = parse(version) ?? {};
  const isKnown = last >= log.first && log.epochs.some((epoch) => epoch.name === name && last <= epoch.last);
  return isKnown ? last : undefined;
}

function joined(entries: readonly LogEntry[]): LogEntry {
  const spans = merged(entries.flatMap((entry) => entry.spans));
  return { sequence: entries.at(-1)?.sequence ?? 0, spans, isCoarse: entries.some((entry) => entry.isCoarse) };
}

export function changesSince(log: ChangeLog, version: string): Omit<LogEntry, 'sequence'> | undefined {
  const since = sequenceOf(log, version);
  return since === undefined ? undefined : joined(log.entries.filter(({ sequence }) => sequence > since));
}

/** Closes ever wider gaps, until few enough spans are left. */
export function coarsened<Entry extends Omit<LogEntry, 'sequence'>>(entry: Entry, spansMax: number): Entry {
  let { spans } = entry;
  for (let gap = COARSE_GAP_MIN_BYTES; spans.length > spansMax; gap *= 2) {
    const widened = merged(spans.map(({ offset, length }) => ({ offset, length: length + gap })));
    spans = widened.map((span) => ({ offset: span.offset, length: endOf(span) - gap - span.offset }));
  }
  return spans === entry.spans ? entry : { ...entry, spans, isCoarse: true };
}

/** Detail goes from the oldest entries, so that a replica that is away costs none to one that is a little behind. */
function bounded(older: readonly LogEntry[], limits: typeof LOG_LIMITS): LogEntry[] {
  const spansSince = (index: number): number => older.slice(index).reduce((sum, { spans }) => sum + spans.length, 0);
  let kept = [...older];
  if (spansSince(0) > limits.spans) {
    const count = older.findLastIndex((_, index) => spansSince(index) > limits.spans / 2) + 1;
    kept = [coarsened(joined(older.slice(0, count)), limits.spans / 4), ...older.slice(count)];
  }
  return kept.length < limits.entries ? kept : [joined(kept.slice(0, 2)), ...kept.slice(2)];
}

export function appended(log: ChangeLog, epoch: string, spans: readonly ByteSpan[], limits = LOG_LIMITS): ChangeLog {
  if (spans.length === 0) return log;
  const sequence = (log.epochs.at(-1)?.last ?? 0) + 1;
  const epochs = [...log.epochs.filter(({ name }) => name !== epoch), { name: epoch, last: sequence }];
  const entries = [...bounded(log.entries, limits), { sequence, spans }];
  return { epochs: epochs.slice(-EPOCHS_MAX), first: log.first, entries };
}

/** Without what only versions before this one need. */
export function trimmed(log: ChangeLog, first: number): ChangeLog {
  return first > log.first ? { ...log, first, entries: log.entries.filter(({ sequence }) => sequence > first) } : log;
}
