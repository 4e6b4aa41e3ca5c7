import type { Reading } from '../../libs/basics/metrics/instruments.ts';
import { metrics } from '../../libs/basics/metrics/metrics.ts';
import type { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';

export function reportPools(ledger: DiskLedger, signal: AbortSignal): void {
  function* read(amount: 'bytes' | 'used'): Iterable<Reading<['node', 'type', 'pool']>> {
    for (const node of ledger.storageIndex.inventories.keys()) {
      for (const pool of ledger.spaceOn(node).pools) yield [pool[amount], node, pool.type, pool.name];
    }
  }
  metrics.poolBytes.report(signal, () => read('bytes'));
  metrics.poolAllocated.report(signal, () => read('used'));
}
