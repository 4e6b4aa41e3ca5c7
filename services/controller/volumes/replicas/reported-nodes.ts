import { HANDSHAKE_PREFIX, RESTORES } from '../../../../libs/transport/store/restores.ts';
import type { ControllerContext } from '../../context.ts';

/** The nodes that have told the store what they hold since its last restore. All have, if there was none. */
export interface ReportedNodes {
  has(node: string): boolean;
  /** Brings `has` up to date for the node. */
  refresh(node: string): Promise<void>;
}

export function trackReportedNodes({ store, offers }: ControllerContext, epochStart: bigint): ReportedNodes {
  const reported = new Set<string>();
  const has = (node: string): boolean =>
    reported.has(node) || (offers.offers.get(node)?.applied.term ?? 0n) >= epochStart;
  return {
    has,
    async refresh(node) {
      if (has(node)) return;
      const [handshake] = await store.get([{ collection: RESTORES, key: HANDSHAKE_PREFIX + node }]);
      if (handshake) reported.add(node);
    },
  };
}
