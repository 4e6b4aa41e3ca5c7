import { expect, test } from 'vitest';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { parseSchedule } from '../../../../libs/model/workloads/schedule.ts';
import { causeIn, graceMsOf, latestScheduleTime, planRun, problemOf } from './schedule.ts';

const CREATED = '2030-01-01T00:30:00.000Z';
const MINUTE = 60_000;
const at = (minutes: number) => Date.parse(CREATED) + minutes * MINUTE;

/** Looks at an hourly policy each minute, and returns the minutes at which tries began and it became overdue. */
function play(minutes: number, { fails = () => false, isAway = () => false, isSuspended = () => false } = {}) {
  const schedule = parseSchedule('0 * * * *');
  const seen = { begun: [], overdue: [] };
  let [run, scheduleTime, wasOverdue] = [undefined, '', false];
  for (let minute = 0; minute < minutes; minute++) {
    if (isAway(minute)) continue;
    scheduleTime = latestScheduleTime(schedule, CREATED, scheduleTime, at(minute));
    const rules = { scheduleTime, digest: 'a', retriesMs: [MINUTE, 4 * MINUTE], graceMs: 60 * MINUTE };
    const plan = planRun(run, { ...rules, isSuspended: isSuspended(minute), nowMs: at(minute) });
    if (plan.isOverdue && !wasOverdue) seen.overdue.push(minute);
    wasOverdue = plan.isOverdue;
    if (plan.shouldBegin) seen.begun.push(minute);
    run = plan.shouldBegin ? plan.begun : plan.waiting;
    if (plan.shouldBegin && !fails(minute)) run = { ...run, dueTime: '', tries: 0 };
  }
  return seen;
}

const between = (from: number, to: number) => (minute: number) => minute >= from && minute < to;

test.each([
  ['at once, and then on schedule', {}, [0, 30, 90, 150], []],
  ['once for all that it missed', { isAway: between(10, 100) }, [0, 100, 150], []],
  ['once when it is resumed, and is not overdue meanwhile', { isSuspended: between(10, 140) }, [0, 140, 150], []],
  ['again after a failure', { fails: between(30, 32) }, [0, 30, 31, 35, 90, 150], []],
  ['a few times for each scheduled time', { fails: between(30, 100) }, [0, 30, 31, 35, 90, 91, 95, 150], [90]],
])('a policy runs %s', (_what, faults, begun, overdue) => {
  expect(play(160, faults)).toEqual({ begun, overdue });
});

test.each([
  ['* * * * *', 10],
  ['@every 90m', 90],
  ['@daily', 360],
  ['0 0 30 2 *', 360],
])('a run of "%s" may be due for %d minutes', (text, minutes) => {
  expect(graceMsOf(parseSchedule(text), CREATED)).toBe(minutes * MINUTE);
});

test('an overdue run keeps its cause, and its problem is the same each time that it is looked at', () => {
  const rules = { scheduleTime: '', digest: 'a', retriesMs: [], graceMs: MINUTE, isSuspended: false };
  const { begun, changesAtMs } = planRun(undefined, { ...rules, nowMs: at(0) });
  expect(changesAtMs).toBe(at(1));
  const late = planRun(begun, { ...rules, nowMs: at(2) });
  expect(problemOf(late, 'n1: full')).toBe(`overdue since ${timestamp(at(0))}: n1: full`);
  for (const cause of ['n1: full', '']) expect(causeIn(problemOf(late, cause))).toBe(cause);
});
