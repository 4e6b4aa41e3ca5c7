import { eventsOf } from '../history.ts';
import { type CheckResult, type HistoryCheck, timeOf, withRunningPods } from './check.ts';

export const noAcknowledgedWriteIsLost: HistoryCheck = (history): CheckResult => {
  const entries = eventsOf(history, 'entry-acknowledged');
  const records = eventsOf(history, 'record-written');
  const [end] = eventsOf(history, 'ended');
  const violations = eventsOf(history, 'entry-not-found').map(
    (miss) => `${miss.name} had been acknowledged, and was not found at ${timeOf(miss)}`,
  );
  // The writer numbers a record by counting those on the volume, so one that was lost has its number given out again.
  for (const [index, record] of records.entries()) {
    if (record.number <= (records[index - 1]?.number ?? 0))
      violations.push(`record ${record.number} was written again on ${record.node} at ${timeOf(record)}`);
  }
  if (end === undefined) return { evidence: { 'final readings': 0 }, violations };

  const [keptEntries, keptRecords] = [new Set(end.entries), new Set(end.records)];
  for (const entry of entries.filter(({ name }) => !keptEntries.has(name)))
    violations.push(`${entry.name} was acknowledged at ${timeOf(entry)}, and is not in the store`);
  for (const record of records.filter(({ number }) => !keptRecords.has(number)))
    violations.push(`record ${record.number} was written at ${timeOf(record)}, and is not on the volume`);
  return { evidence: { objects: entries.length, 'records on a volume': records.length }, violations };
};

export const noVolumeHasTwoWriters: HistoryCheck = (history) => {
  const violations: string[] = [];
  const nodes: string[] = [];
  for (const [event, running] of withRunningPods(history)) {
    if (event.type !== 'pod-started' || event.app !== 'writer') continue;
    if (event.node !== nodes.at(-1)) nodes.push(event.node);
    for (const other of running.filter(({ app }) => app === 'writer'))
      violations.push(`a writer started on ${event.node} at ${timeOf(event)}, while one ran on ${other.node}`);
  }
  return { evidence: { moves: Math.max(0, nodes.length - 1) }, violations };
};
