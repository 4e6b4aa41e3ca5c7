import type { Addon } from '../../../gen/berth/v1/addon_pb.ts';
import type { App } from '../../../gen/berth/v1/app_pb.ts';
import type { Condition } from '../../../gen/berth/v1/meta_pb.ts';
import { findCondition } from '../resources/metadata.ts';
import { degraded, failed, fromCondition, HEALTHY, type Health, healthy, UNOBSERVED, worstOf } from './health.ts';

/** What one of these conditions says, if it is false. */
function shortfallOf(conditions: readonly Condition[] | undefined, ...types: string[]): Health | undefined {
  const unmet = conditions?.find(({ type, status }) => types.includes(type) && status === 'False');
  return unmet && degraded(unmet.message);
}

export function appHealth({ status }: App): Health {
  const stored = findCondition(status?.conditions, HEALTHY);
  const own = stored ? fromCondition(stored) : UNOBSERVED;
  return worstOf([own, shortfallOf(status?.conditions, 'Routed', 'Provisioned')]) ?? own;
}

export function addonHealth({ status }: Addon): Health {
  const ready = findCondition(status?.conditions, 'Ready');
  if (ready === undefined) return UNOBSERVED;
  if (ready.status === 'Unknown') return fromCondition(ready);
  if (ready.status === 'False') return ready.message ? failed(ready.message, ready.reason) : healthy(ready.reason);
  return (
    shortfallOf(status?.conditions, 'Linked') ??
    (ready.reason === 'Degraded' ? degraded(ready.message) : healthy('Ready'))
  );
}
