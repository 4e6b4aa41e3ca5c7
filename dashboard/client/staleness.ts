import { sharedValue } from '../shared-value.ts';

const behind = new Set<object>();

/** Set while a stream or a poll is failing, to the time at which the first one failed. */
export const staleSince = sharedValue<Date | undefined>(undefined);

export function markStale(source: object, isStale: boolean): void {
  if (isStale) behind.add(source);
  else behind.delete(source);
  staleSince.set(behind.size > 0 ? (staleSince.get() ?? new Date()) : undefined);
}
