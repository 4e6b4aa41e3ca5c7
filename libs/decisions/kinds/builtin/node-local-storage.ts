import { disksHealth } from '../../../model/health/storage-health.ts';
import { formatList } from '../../../model/resources/cells.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { describeBytes } from '../../../model/resources/quantity.ts';
import { defineKind } from '../definition.ts';

function poolList(
  pools: readonly { name: string; allocatable: bigint }[] = [],
  offered: readonly string[] = [],
): string {
  const shown = pools.filter(({ name }) => offered.includes(name));
  return formatList(shown.map(({ name, allocatable }) => `${name} (${describeBytes(Number(allocatable))})`));
}

export const nodeLocalStorageDefinition = defineKind(kinds.NodeLocalStorage, {
  whyNotCreatable: "it is written from what the node's agent offers",
  health: disksHealth,
  columns: {
    'VOLUME GROUPS': ({ status }) =>
      poolList(status?.nodeStorageInfo?.volumeGroups, status?.filteredStorageInfo?.volumeGroups),
    DIRECTORIES: ({ status }) =>
      poolList(status?.nodeStorageInfo?.directories, status?.filteredStorageInfo?.directories),
    'MOUNT POINTS': ({ status }) => status?.filteredStorageInfo?.mountPoints.length ?? 0,
    DEVICES: ({ status }) => status?.filteredStorageInfo?.devices.length ?? 0,
  },
});
