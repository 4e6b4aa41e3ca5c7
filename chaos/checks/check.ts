import type { Event, EventOf, History } from '../history.ts';

export interface CheckResult {
  /** How many cases of each sort were checked. A count of zero fails the run, since nothing was tested. */
  readonly evidence: Readonly<Record<string, number>>;
  readonly violations: readonly string[];
}

export type HistoryCheck = (history: History) => CheckResult;

export const timeOf = ({ atMs }: Pick<Event, 'atMs'>): string => `${(atMs / 1000).toFixed(1)} s`;

/** Replays the history. `running` holds the pods whose processes were running just before each event. */
export function* withRunningPods(history: History): Generator<[event: Event, running: EventOf<'pod-started'>[]]> {
  let running: EventOf<'pod-started'>[] = [];
  for (const event of history) {
    yield [event, running];
    if (event.type === 'pod-started') running = [...running, event];
    else if (event.type === 'pod-stopped') running = running.filter(({ pid }) => pid !== event.pid);
    else if (event.type === 'powered-off') running = running.filter(({ node }) => node !== event.node);
  }
}
