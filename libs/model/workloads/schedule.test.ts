import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseSchedule } from './schedule.ts';

const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;

/** The runs after `from`, each also found by looking back from its own time and from just before the next. */
function runs(text: string, from: string, count: number, timeZone = ''): string {
  const schedule = parseSchedule(text, timeZone);
  const startMs = Date.parse(`${from}Z`);
  const found: string[] = [];
  for (let atMs = schedule.next(startMs); found.length < count; atMs = schedule.next(atMs)) {
    expect([schedule.latest(startMs, atMs), schedule.latest(startMs, schedule.next(atMs) - 1)]).toEqual([atMs, atMs]);
    expect(schedule.latest(atMs, schedule.next(atMs) - 1)).toBeUndefined();
    found.push(new Date(atMs).toISOString().slice(5, 16));
  }
  return found.join(' ');
}

test.each([
  ['0/5 * * * *', '03-01T00:05 03-01T00:10 03-01T00:15'],
  ['7/15 * * * *', '03-01T00:07 03-01T00:22 03-01T00:37'],
  ['*/90 * * * *', '03-01T01:00 03-01T02:00 03-01T03:00'],
  [' 0\t0  ? * MON, ', '03-04T00:00 03-11T00:00 03-18T00:00'],
  ['0 0 */1 * 1', '03-04T00:00 03-11T00:00 03-18T00:00'],
  ['0 0 5 * 1', '03-04T00:00 03-05T00:00 03-11T00:00'],
  ['0 0 1 feb/4 *', '06-01T00:00 10-01T00:00 02-01T00:00'],
  ['0 0 * * tue/3', '03-05T00:00 03-08T00:00 03-12T00:00'],
  ['0 0 * * FRI-SUN', '03-02T00:00 03-03T00:00 03-08T00:00'],
  ['0 0 L * *', '03-31T00:00 04-30T00:00 05-31T00:00'],
  ['0 0 * * 1#2', '03-11T00:00 04-08T00:00 05-13T00:00'],
  ['@weekly', '03-03T00:00 03-10T00:00 03-17T00:00'],
  ['@every 1h30m', '03-01T01:30 03-01T03:00 03-01T04:30'],
  ['@every 10s', '03-01T00:01 03-01T00:02 03-01T00:03'],
])('%j runs at %s', (text, expected) => {
  expect(runs(text, '2024-03-01T00:00', 3)).toBe(expected);
});

test.each([
  ['30 2 * * *', 'Europe/Paris', '2024-03-30T12:00', '03-31T01:00 04-01T00:30 04-02T00:30'],
  ['30 2 * * *', 'Europe/Paris', '2024-10-26T12:00', '10-27T00:30 10-28T01:30 10-29T01:30'],
  ['30 2,14 * * *', 'Europe/Paris', '2024-03-30T23:00', '03-31T01:00 03-31T12:30 04-01T00:30'],
  ['30 2,14 * * *', 'Europe/Paris', '2024-10-26T23:00', '10-27T00:30 10-27T13:30 10-28T01:30'],
  ['30 * * * *', 'Europe/Paris', '2024-03-31T00:00', '03-31T00:30 03-31T01:30 03-31T02:30'],
  ['@hourly', 'America/New_York', '2024-11-03T04:30', '11-03T05:00 11-03T06:00 11-03T07:00'],
  ['@daily', 'America/Santiago', '2024-09-07T12:00', '09-08T04:00 09-09T03:00 09-10T03:00'],
  ['@daily', 'America/Havana', '2024-11-02T12:00', '11-03T04:00 11-04T05:00 11-05T05:00'],
  ['15 2 * * *', 'Australia/Lord_Howe', '2024-10-05T00:00', '10-05T15:30 10-06T15:15 10-07T15:15'],
  ['0 0 * * 1', 'Asia/Kathmandu', '2024-03-01T00:00', '03-03T18:15 03-10T18:15 03-17T18:15'],
])('%s in %s, from %s, runs at %s UTC', (text, timeZone, from, expected) => {
  expect(runs(text, from, 3, timeZone)).toBe(expected);
});

/** A field as text, with the values that Kubernetes reads in it. */
function field(first: number, last: number) {
  const value = fc.integer({ min: first, max: last });
  const step = fc.option(fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 100 })), { freq: 2 });
  const item = fc.tuple(fc.constantFrom('*', '?', 'one', 'range'), value, value, step).map(([form, a, b, by]) => {
    const [low, high] = [Math.min(a, b), Math.max(a, b)];
    const forms = { one: [`${a}`, a, by ? last : a], range: [`${low}-${high}`, low, high] };
    const [text, from, to] = forms[form] ?? [form, first, last];
    const has = (number: number) => number >= from && number <= to && (number - from) % (by ?? 1) === 0;
    return { text: by ? `${text}/${by}` : text, has, star: form.length === 1 && (by ?? 1) === 1 };
  });
  return fc.array(item, { minLength: 1, maxLength: 2 }).map((items) => ({
    text: items.map(({ text }) => text).join(),
    has: (number: number) => items.some(({ has }) => has(number)),
    star: items.some(({ star }) => star),
  }));
}

test('any schedule that Kubernetes takes runs at the minutes it does there', () => {
  const fields = fc.tuple(field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 6));
  const start = fc.integer({ min: Date.UTC(2023, 0), max: Date.UTC(2029, 0) });
  const property = fc.property(fields, start, (words, startMs) => {
    const [minute, hour, day, month, weekday] = words;
    function walk(fromMs: number, direction: 1 | -1): number | undefined {
      for (let atMs = fromMs; Math.abs(atMs - fromMs) < 3_000 * DAY_MS; atMs += direction * MINUTE_MS) {
        const at = new Date(atMs);
        const days = [day.has(at.getUTCDate()), weekday.has(at.getUTCDay())];
        const isDay = day.star || weekday.star ? days.every(Boolean) : days.some(Boolean);
        if (!isDay || !month.has(at.getUTCMonth() + 1))
          atMs += (direction > 0 ? DAY_MS - MINUTE_MS : 0) - (atMs % DAY_MS);
        else if (hour.has(at.getUTCHours()) && minute.has(at.getUTCMinutes())) return atMs;
      }
      return undefined;
    }
    const schedule = parseSchedule(words.map(({ text }) => text).join(' '));
    const minuteMs = startMs - (startMs % MINUTE_MS);
    expect(schedule.next(startMs)).toBe(walk(minuteMs + MINUTE_MS, 1) ?? Infinity);
    expect(schedule.latest(0, startMs)).toBe(walk(minuteMs, -1));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
