import { type EventOf, eventsOf } from '../history.ts';
import { type HistoryCheck, timeOf } from './check.ts';

type Call = EventOf<'key-call'>;

export const FIRST_VALUE = 'first';
/** Stands for any value that nobody ever read. */
const UNSEEN = '';

/** One way in which the calls so far can have taken effect. */
interface Linearization {
  readonly value: string;
  /** The calls that have taken effect and not yet returned, by index. */
  readonly applied: readonly number[];
  /** How many of the unseen writes must have landed for this order to hold. */
  readonly unseenWrites: number;
}

/**
 * A write of unknown outcome either landed or did not. If its value was seen, it landed, by the time that was first
 * seen. If not, the only trace it can have left is a compare-and-set that was refused, so it is kept aside until one
 * needs explaining.
 */
function settleUnknowns(calls: readonly Call[]): { certain: Call[]; unseen: Call[] } {
  const firstSeenMs = new Map<string, number>();
  for (const { action, outcome, value, atMs } of calls) {
    if (action === 'read' && outcome === 'ok' && !firstSeenMs.has(value)) firstSeenMs.set(value, atMs);
  }
  const certain = calls.filter(({ outcome }) => outcome !== 'unknown');
  const unseen: Call[] = [];
  for (const call of calls.filter(({ action, outcome }) => outcome === 'unknown' && action !== 'read')) {
    const seenMs = firstSeenMs.get(call.value);
    if (seenMs === undefined) unseen.push(call);
    else if (seenMs >= call.startedMs) certain.push({ ...call, outcome: 'ok', atMs: seenMs });
  }
  return { certain, unseen };
}

/** The state after the call takes effect, or undefined if it cannot yet. `unseen` are the started, unseen writes. */
function applyCall(state: Linearization, call: Call, unseen: readonly Call[]): Linearization | undefined {
  if (call.action === 'read') return call.value === state.value ? state : undefined;
  const matches = call.action === 'write' || call.expected === state.value;
  if (call.outcome === 'ok') return matches ? { ...state, value: call.value } : undefined;
  if (!matches || call.action === 'write') return state;
  if (unseen.some(({ expected }) => expected === state.value)) return { ...state, value: UNSEEN };
  const spare = unseen.filter(({ action }) => action === 'write').length - state.unseenWrites;
  return spare > 0 ? { ...state, value: UNSEEN, unseenWrites: state.unseenWrites + 1 } : undefined;
}

/** The first call that no order explains. It tracks every possible state, and applies each call as late as it can. */
function firstNonLinearizable(calls: readonly Call[]): Call | undefined {
  const { certain, unseen } = settleUnknowns(calls);
  const moments = certain
    .flatMap((call, index) => [
      { index, call, atMs: call.startedMs, returns: false },
      { index, call, atMs: call.atMs, returns: true },
    ])
    .sort((left, right) => left.atMs - right.atMs || Number(left.returns) - Number(right.returns));
  const open = new Map<number, Call>();
  let states: Linearization[] = [{ value: FIRST_VALUE, applied: [], unseenWrites: 0 }];

  for (const { index, call, atMs, returns } of moments) {
    if (!returns) {
      open.set(index, call);
      continue;
    }
    const started = unseen.filter(({ startedMs }) => startedMs <= atMs);
    const reached = new Map<string, Linearization>();
    for (let state = states.pop(); state; state = states.pop()) {
      const { applied } = state;
      const name = `${applied.toSorted()} ${state.value}`;
      if ((reached.get(name)?.unseenWrites ?? Infinity) <= state.unseenWrites) continue;
      reached.set(name, state);
      if (applied.includes(index)) continue;
      for (const [next, nextCall] of open) {
        const after = applied.includes(next) ? undefined : applyCall(state, nextCall, started);
        if (after) states.push({ ...after, applied: [...applied, next] });
      }
    }
    states = [...reached.values()]
      .filter(({ applied }) => applied.includes(index))
      .map((state) => ({ ...state, applied: state.applied.filter((each) => each !== index) }));
    if (states.length === 0) return call;
    open.delete(index);
  }
  return undefined;
}

export const eachKeyIsLinearizable: HistoryCheck = (history) => {
  const calls = eventsOf(history, 'key-call');
  const count = (action: Call['action'], outcome: Call['outcome']): number =>
    calls.filter((call) => call.action === action && call.outcome === outcome).length;
  const violations = [...new Set(calls.map(({ key }) => key))].flatMap((key) => {
    const call = firstNonLinearizable(calls.filter((each) => each.key === key));
    if (call === undefined) return [];
    const what = `${call.action} of ${call.expected ? `${call.expected} to ` : ''}${call.value} (${call.outcome})`;
    return [`no order of the calls on ${key} explains the ${what} at ${timeOf(call)}`];
  });
  const evidence = {
    reads: count('read', 'ok'),
    writes: count('write', 'ok'),
    'compare-and-sets': count('compare-and-set', 'ok'),
    'refused ones': count('compare-and-set', 'refused'),
  };
  return { evidence, violations };
};
