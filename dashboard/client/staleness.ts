import { sharedValue } from '../shared-value.ts';

const behind = new Set<object>();

/** Since when some of what is shown has not been kept up to date. */
export const staleSince = sharedValue<Date | undefined>(undefined);

export function markStale(source: object, isStale: boolean): void {
  if (isStale) behind.add(source);
  else behind.delete(source);
  staleSince.set(behind.size > 0 ? (staleSince.get() ?? new Date()) : undefined);
}
