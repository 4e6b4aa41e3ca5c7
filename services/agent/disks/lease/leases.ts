import { needsLease } from '../../../../libs/model/volumes/replication.ts';
import type { DiskContext } from '../context.ts';
import type { VolumeLeases } from './volume-leases.ts';

export function createLeases(contextOf: () => DiskContext): VolumeLeases {
  return {
    isGuarded: (id) => !needsLease(contextOf().wanted().volumes.get(id)?.spec),
    isSuperseded: () => false,
    stoppedFor: () => [],
    silentMs: (node) => contextOf().peers.silentMs(node),
    onChange() {},
  };
}
