import { addToGroup, removeFromGroup } from '../../../libs/basics/collections/maps.ts';
import { appOf } from '../../../libs/decisions/placement/pod.ts';
import { holdsCapacity, isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import type { PodTable } from '../../../libs/model/pods/pod-table.ts';

/** Undefined for a pod without a gang. The space keeps it distinct from every pod's key. */
export function gangKeyOf({ metadata, spec }: PodRecord): string | undefined {
  return spec.gang && `${metadata.namespace} ${spec.gang.name}`;
}

/** Returns a function that lists a gang's pods. */
export function indexGangs(pods: PodTable): (gang: string) => PodRecord[] {
  const keys = new Map<string, Set<string>>();
  pods.onChange((key, next, previous) => {
    const [left, joined] = [previous && gangKeyOf(previous), next && gangKeyOf(next)];
    if (left) removeFromGroup(keys, left, key);
    if (joined) addToGroup(keys, joined, key);
  });
  return (gang) => [...(keys.get(gang) ?? [])].flatMap((key) => pods.pods.get(key) ?? []);
}

/**
 * Why binding `count` more of a gang's pods would leave it partly bound, if it would. The scheduler counts on binds
 * that it has sent, and some of those may have been refused or have lost their pod.
 */
export function gangShortfall(members: readonly PodRecord[], count: number): string | undefined {
  const waiting = members.filter(({ node }) => node === '');
  const minMembers = waiting.reduce((least, { spec }) => Math.min(least, spec.gang?.minMembers ?? 0), Infinity);
  const apps = new Set(waiting.map(({ metadata, labels }) => appOf(metadata, labels)));
  const present = members.filter((pod) =>
    pod.status?.phase === 'Succeeded'
      ? apps.has(appOf(pod.metadata, pod.labels))
      : holdsCapacity(pod) && !isTerminating(pod),
  );
  const total = present.length + count;
  return total < minMembers ? `its gang needs ${minMembers} members together and would have ${total}` : undefined;
}
