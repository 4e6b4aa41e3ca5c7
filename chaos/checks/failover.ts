import { type EventOf, eventsOf } from '../history.ts';
import { type HistoryCheck, timeOf } from './check.ts';

/** The marks are appended to one file, so their order is the order in which they were written. */
export const aFailoverLeavesOneWriter: HistoryCheck = (history) => {
  const violations: string[] = [];
  const writers: EventOf<'writer-alive'>[] = [];
  const overlapping = new Set<number>();
  for (const mark of eventsOf(history, 'writer-alive')) {
    const newest = writers.at(-1);
    if (!writers.some(({ pid }) => pid === mark.pid)) writers.push(mark);
    else if (newest && newest.pid !== mark.pid && !overlapping.has(mark.pid)) {
      overlapping.add(mark.pid);
      const other = `one had started on ${newest.node} at ${timeOf(newest)}`;
      violations.push(`a writer still ran on ${mark.node} at ${timeOf(mark)}, though ${other}`);
    }
  }
  const failovers = writers.slice(1).filter(({ node }, index) => node !== writers[index]?.node).length;
  return { evidence: { failovers }, violations };
};

/** Only a fault of the volume's own nodes, or between them, excuses a new writer. No fault of the control plane does. */
export const losingTheControlPlaneStopsNoWriter: HistoryCheck = (history) => {
  const violations: string[] = [];
  let writer: EventOf<'writer-alive'> | undefined;
  let isExcused = true;
  let losses = 0;
  for (const event of history) {
    if (event.type === 'volume-settled') isExcused = false;
    else if (event.type === 'volume-fault' && event.fault === 'lose-control-plane') losses++;
    else if (event.type === 'volume-fault') isExcused = true;
    else if (event.type === 'writer-alive') {
      if (writer && writer.pid !== event.pid && !isExcused)
        violations.push(`the writer on ${writer.node} was stopped at ${timeOf(writer)}`);
      writer = event;
    }
  }
  return { evidence: { losses }, violations };
};
