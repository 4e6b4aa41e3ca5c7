import type { MessageInitShape } from '@bufbuild/protobuf';
import type { PodOnNode, ReserveResponseSchema } from '../../gen/berth/internal/v1/disks_pb.ts';
import type { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import { readPod, refusalOf, toPlacedVolume, type Verdict } from './verdicts.ts';

/** Reservations that lapse unless they are renewed. They are kept only in memory: what matters is stored soon after. */
export interface Reservations {
  reserve(pods: readonly PodOnNode[]): Promise<MessageInitShape<typeof ReserveResponseSchema>>;
  release(podUids: readonly string[]): void;
  expire(): void;
}

export function createReservations(
  ledger: DiskLedger,
  { lifetimeMs, catchUp }: { lifetimeMs: number; catchUp(): Promise<void> },
): Reservations {
  /** By pod uid, the soonest first. */
  const deadlinesMs = new Map<string, number>();

  function release(podUids: readonly string[]): void {
    for (const uid of podUids) {
      deadlinesMs.delete(uid);
      ledger.release(uid);
    }
  }

  return {
    release,
    async reserve(pods) {
      const asked = pods.map(({ pod, node }) => ({ node, ...readPod(pod) }));
      await catchUp();
      const full = new Set<string>();
      const verdicts = asked.map(({ user, node, strategy }): Verdict => {
        const { request, fit } = ledger.reserve(user, node, strategy);
        if (!fit.fits) {
          full.add(node);
          return refusalOf(request, ledger.spaceOn(node), fit);
        }
        deadlinesMs.delete(user.uid);
        deadlinesMs.set(user.uid, performance.now() + lifetimeMs);
        return { node, volumes: ledger.reservationsOf(user.uid).map(toPlacedVolume) };
      });
      const obstacles = [...full].flatMap((node) => Array.from(ledger.reservationsOn(node), toPlacedVolume));
      return { verdicts, obstacles, lifetimeMs: Math.min(lifetimeMs, 2 ** 31 - 1) };
    },
    expire() {
      const nowMs = performance.now();
      for (const [uid, deadlineMs] of deadlinesMs) {
        if (deadlineMs > nowMs) break;
        release([uid]);
      }
    },
  };
}
