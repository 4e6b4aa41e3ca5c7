import { messageOf } from '../../basics/errors/berth-error.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { hasScheduleShape, parseSchedule } from '../../model/workloads/schedule.ts';

const SCHEDULE_MAX_LENGTH = 512;

export function checkSchedule(schedule: string, field: Field): void {
  if (schedule === '') field.refuseMissing('is required');
  else if (schedule.includes('TZ=')) field.refuse('must not name a time zone; use timeZone');
  else if (schedule.length > SCHEDULE_MAX_LENGTH || !hasScheduleShape(schedule)) {
    field.refuse(`${quote(schedule)} must be five fields (minute, hour, day, month, weekday) or a name such as @daily`);
  } else {
    try {
      const { warnings, next } = parseSchedule(schedule);
      for (const warning of warnings) field.warn(warning);
      if (next(0) === Infinity) field.warn(`${quote(schedule)} never comes due`);
    } catch (error) {
      field.refuse(`${quote(schedule)} is not a schedule: ${messageOf(error).replace(/^Cron\w+: /, '')}`);
    }
  }
}

export function checkTimeZone(timeZone: string, field: Field): void {
  try {
    new Intl.DateTimeFormat('en', { timeZone }).resolvedOptions();
  } catch {
    field.refuse(`${quote(timeZone)} is not a time zone; write one such as Europe/Paris or Etc/UTC`);
  }
}
