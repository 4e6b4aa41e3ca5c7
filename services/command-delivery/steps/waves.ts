import type { Waves } from '../../../gen/berth/v1/operation_pb.ts';
import { resolveCount } from '../../../libs/model/workloads/bounds.ts';

export interface Tally {
  readonly nodes: number;
  readonly succeeded: number;
  /** Nodes that had their turn in this round, and failed or left their outcome unknown. */
  readonly failed: number;
}

/** How many nodes may be under way at once, or why no more may start. */
export function waveRoom(waves: Waves, { nodes, succeeded, failed }: Tally): { size: number } | { halt: string } {
  const size = Math.max(1, resolveCount(waves.size, nodes, Math.floor));
  if (succeeded < waves.canary) {
    return failed > 0 ? { halt: 'a canary failed' } : { size: Math.min(size, waves.canary - succeeded) };
  }
  if (failed <= resolveCount(waves.maxFailures, nodes, Math.floor)) return { size };
  return { halt: `${failed} of ${nodes} nodes failed, and at most ${waves.maxFailures} may` };
}
