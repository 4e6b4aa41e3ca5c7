import { Cron } from 'croner';
import { parseDurationMs } from '../../basics/process/settings.ts';

const EVERY = '@every ';
/** A run's Job is named after its minute, so runs cannot be closer together than this. */
const INTERVAL_MIN_MS = 60_000;

const FIELDS = [
  { unit: 'minute', first: 0, last: 59 },
  { unit: 'hour', first: 0, last: 23 },
  { unit: 'day', first: 1, last: 31 },
  { unit: 'month', first: 1, last: 12 },
  { unit: 'weekday', first: 0, last: 6 },
] as const;

type CronField = (typeof FIELDS)[number];

/** When runs are due. `sinceMs` is the last run, or the moment from which runs count. */
export interface Schedule {
  /** The ways in which the schedule may not do what its writer meant. */
  readonly warnings: readonly string[];
  /** The first run after `sinceMs`, or Infinity. */
  next(sinceMs: number): number;
  /** The last run after `sinceMs` that is due by `nowMs`. */
  latest(sinceMs: number, nowMs: number): number | undefined;
}

function intervalSchedule(duration: string): Schedule {
  const askedMs = parseDurationMs(duration);
  const intervalMs = Math.max(INTERVAL_MIN_MS, askedMs - (askedMs % 1000));
  return {
    warnings: askedMs < INTERVAL_MIN_MS ? ['runs once a minute, and no schedule runs more often'] : [],
    next: (sinceMs) => sinceMs + intervalMs,
    latest: (sinceMs, nowMs) => (nowMs < sinceMs + intervalMs ? undefined : nowMs - ((nowMs - sinceMs) % intervalMs)),
  };
}

/** Translates one item of a comma-separated list from Kubernetes' cron syntax to croner's. */
function translateItem(item: string, { unit, first, last }: CronField, warnings: string[]): string {
  const [, start, end, stepText] = /^([*?]|\w+)(?:-(\w+))?(?:\/(\d+))?$/.exec(item) ?? [];
  if (start === undefined) return item;
  const isStar = start === '*' || start === '?';
  if (stepText === undefined) return isStar ? '*' : item;
  const [step, size] = [Number(stepText), last - first + 1];
  if (step > size) warnings.push(`"${item}" matches only its first ${unit}, since a step does not carry over`);
  if (isStar && step === 1) return '*';
  return `${isStar ? '*' : `${start}-${end ?? last}`}/${Math.min(step, size)}`;
}

/** A star anywhere in a list makes the whole field a star. With a star as the day or weekday, the other one decides. */
function translateField(text: string, field: CronField, warnings: string[]): string {
  const items = text.split(',').flatMap((item) => (item === '' ? [] : translateItem(item, field, warnings)));
  return items.includes('*') ? '*' : items.join() || text;
}

function calendarSchedule(text: string, timeZone: string): Schedule {
  const warnings: string[] = [];
  const words = text.split(/\s+/);
  const pattern = text.startsWith('@')
    ? text
    : FIELDS.map((field, index) => translateField(words[index] ?? '', field, warnings)).join(' ');
  // Given no callback, Cron only parses. With this rule, "0 2,14 * * *" runs twice on a day when clocks change.
  const cron = new Cron(pattern, { timezone: timeZone || 'UTC', fixedTimeRule: 'no-wildcard' });
  const next = (sinceMs: number): number => cron.nextRun(new Date(sinceMs))?.getTime() ?? Infinity;
  return {
    warnings,
    next,
    latest: (sinceMs, nowMs) =>
      next(sinceMs) > nowMs ? undefined : cron.previousRuns(1, new Date(nowMs + 1))[0]?.getTime(),
  };
}

export function hasScheduleShape(text: string): boolean {
  const trimmed = text.trim();
  return /^@(\w+|every \s*\S+)$/.test(trimmed) || (trimmed.split(/\s+/).length === 5 && !/[@:]/.test(trimmed));
}

/** Takes what Kubernetes does, and also L, W, # and 7 for Sunday. Throws if `text` is none of that. */
export function parseSchedule(text: string, timeZone = ''): Schedule {
  const trimmed = text.trim();
  return trimmed.startsWith(EVERY)
    ? intervalSchedule(trimmed.slice(EVERY.length).trim())
    : calendarSchedule(trimmed, timeZone);
}
