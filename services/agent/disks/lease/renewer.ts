import { type Renewal, VolumeLeaseService } from '../../../../gen/berth/internal/v1/volume_lease_pb.ts';
import type { VolumeSpec } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { replicaNodesOf } from '../../../../libs/model/volumes/copies.ts';
import { leaseStartMs, NEVER } from '../../../../libs/model/volumes/lease.ts';
import { isReplicated, needsLease } from '../../../../libs/model/volumes/replication.ts';
import { type Channel, createClient } from '../../../../libs/transport/rpc/client.ts';
import type { DiskContext } from '../context.ts';
import { bootClockMs } from '../replicas/clock.ts';
import { type AskedVolume, openRenewalLink, type RenewalLink } from './peer-renewals.ts';

/** Replicas' nodes are asked this often, which is also how they know that the primary's node is alive. */
const PERIOD_MS = { automatic: 1_000, manual: 5_000 };
const PERIODS_PER_LEASE = 8;
/** Under Manual, a volume is given out after this long, even if nobody has said that it is still the primary copy. */
const FIRST_ANSWER_WAIT_MS = 3_000;
const API_TIMEOUT_MIN_MS = 5_000;

/** A replicated volume whose primary copy the PodSnapshot puts here. Times are on the clock of `bootClockMs`. */
interface Primary {
  readonly asked: AskedVolume;
  readonly sinceMs: number;
  readonly grants: { byControlPlane: number; readonly byNode: Map<string, number> };
  /** By node, or '' for the control plane. */
  readonly refusals: Map<string, string>;
  spec: VolumeSpec | undefined;
  startMs: number;
  /** When it was last told that another copy had been promoted. */
  supersededAtMs: number;
}

/** Asks for leases. Under Manual none is needed, and the answers only tell whether another copy has been promoted. */
export interface Renewer {
  ids(): string[];
  /** When the lease that this agent was granted ends. */
  deadlineMs(id: string): number;
  /** Whether it is still too soon to take silence for an answer. */
  awaitsFirstAnswer(id: string): boolean;
  /** What stands in the way of a renewal. */
  problemOf(id: string): string;
  /** Call it when the PodSnapshot has changed. */
  follow(): void;
  /** Sends the requests that are due, and returns how long it is until the next are. */
  renew(): number;
}

interface RenewerOptions {
  readonly api: Channel;
  onAnswer(): void;
  isSuperseded(id: string): boolean;
  onSuperseded(id: string, generation: number): void;
  /** The control plane has since renewed its lease, as it may after a restore that lost the promoted copy. */
  onReinstated(id: string, generation: number): void;
}

const leaseMsOf = ({ spec }: Primary): number => spec?.replication?.leaseMilliseconds ?? 0;

function periodMsOf(primary: Primary): number {
  if (!needsLease(primary.spec)) return PERIOD_MS.manual;
  return Math.min(PERIOD_MS.automatic, leaseMsOf(primary) / PERIODS_PER_LEASE);
}

export function createRenewer(context: DiskContext, options: RenewerOptions): Renewer {
  const { api, onAnswer, isSuperseded, onSuperseded, onReinstated } = options;
  const { node, signal, wanted } = context;
  const links = new Map<string, RenewalLink>();
  let primaries = new Map<string, Primary>();
  let [nextRoundAtMs, apiAskedAtMs] = [NEVER, NEVER];
  let apiAnswers = false;

  /** A lease counts from when its request was sent, so an answer that comes late extends nothing. */
  async function ask(renewer: string, about: Primary[], send: RenewalLink['ask']): Promise<void> {
    const sentAtMs = bootClockMs();
    const renewals = await send(about.map(({ asked }) => asked));
    if (renewals === undefined || signal.aborted) return;
    for (const [index, primary] of about.entries()) {
      const { asked, grants, refusals } = primary;
      const { granted, superseded, refusal = '' }: Partial<Renewal> = renewals[index] ?? {};
      refusals.set(renewer, refusal);
      if (superseded) {
        primary.supersededAtMs = bootClockMs();
        onSuperseded(asked.uid, asked.generation);
      }
      // A grant that was asked for any earlier may have been read before the promotion.
      const isNewer = sentAtMs > primary.supersededAtMs && primaries.get(asked.uid) === primary;
      if (granted && !renewer && isNewer) onReinstated(asked.uid, asked.generation);
      if (granted && renewer) grants.byNode.set(renewer, sentAtMs);
      else if (granted) grants.byControlPlane = Math.max(grants.byControlPlane, sentAtMs);
      primary.startMs = Math.max(primary.startMs, leaseStartMs(primary.spec, grants));
    }
    onAnswer();
  }

  function askReplica(peer: string): void {
    const link = links.get(peer);
    const about = [...primaries.values()].filter(({ spec }) => replicaNodesOf(spec).includes(peer));
    if (link) void ask(peer, about, link.ask);
  }

  /** The control plane is asked only while the replicas' nodes fall behind, so a healthy cluster puts no load on it. */
  function askApiIfBehind(nowMs: number): void {
    const all = [...primaries.values()];
    const isDue = (primary: Primary): boolean => {
      const patienceMs = Math.max(leaseMsOf(primary) / 4, 2 * periodMsOf(primary));
      const retryMs = primary.startMs === NEVER ? periodMsOf(primary) : patienceMs / 2;
      const isBehind = nowMs - primary.startMs >= patienceMs || isSuperseded(primary.asked.uid);
      return isBehind && nowMs - apiAskedAtMs >= retryMs;
    };
    if (!all.some(isDue)) return;
    apiAskedAtMs = nowMs;
    const timeoutMs = Math.max(API_TIMEOUT_MIN_MS, Math.min(...all.map(leaseMsOf)) / 2);
    void ask('', all, async (volumes) => {
      try {
        const client = createClient(VolumeLeaseService, api);
        const { renewals } = await client.renewVolumeLeases({ volumes }, { signal, timeoutMs });
        apiAnswers = true;
        return renewals;
      } catch (err) {
        context.log.debug({ err }, 'leases not renewed by api');
        apiAnswers = false;
        return undefined;
      }
    });
  }

  return {
    ids: () => [...primaries.keys()],
    deadlineMs(id) {
      const primary = primaries.get(id);
      return primary ? primary.startMs + leaseMsOf(primary) : NEVER;
    },
    awaitsFirstAnswer(id) {
      const primary = primaries.get(id);
      if (primary?.startMs !== NEVER || primary.refusals.has('')) return false;
      return bootClockMs() - primary.sinceMs < FIRST_ANSWER_WAIT_MS;
    },
    problemOf(id) {
      const { spec, refusals } = primaries.get(id) ?? {};
      const describe = (name: string, renewer: string, answers?: boolean): string[] => {
        const why = refusals?.get(renewer) || (answers ? '' : 'it does not answer');
        return why ? [`${name}: ${why}`] : [];
      };
      const replicas = replicaNodesOf(spec).flatMap((peer) => describe(peer, peer, links.get(peer)?.answers()));
      return [...describe('the control plane', '', apiAnswers), ...replicas].join('; ');
    },
    follow() {
      const before = primaries;
      primaries = new Map();
      for (const [uid, volume] of wanted().volumes) {
        const { spec, status } = volume;
        if (spec?.allocation?.node !== node || !isReplicated(spec) || status?.phase === 'Wiping') continue;
        const asked = { uid, name: metaOf(volume).name, generation: spec.dataGeneration };
        const known = before.get(uid);
        if (known?.asked.generation === asked.generation) primaries.set(uid, Object.assign(known, { spec }));
        else {
          const grants = { byControlPlane: NEVER, byNode: new Map() };
          const times = { sinceMs: bootClockMs(), startMs: NEVER, supersededAtMs: NEVER };
          primaries.set(uid, { asked, spec, grants, refusals: new Map(), ...times });
          [nextRoundAtMs, apiAskedAtMs] = [NEVER, NEVER];
        }
      }
      const peers = new Set([...primaries.values()].flatMap(({ spec }) => replicaNodesOf(spec)));
      for (const [peer, link] of links) if (!peers.has(peer) && links.delete(peer)) link.close();
      for (const peer of peers)
        if (!links.has(peer))
          links.set(
            peer,
            openRenewalLink(context, peer, () => askReplica(peer)),
          );
    },
    renew() {
      if (primaries.size === 0) return Number.POSITIVE_INFINITY;
      const nowMs = bootClockMs();
      if (nowMs >= nextRoundAtMs) {
        nextRoundAtMs = nowMs + Math.min(...[...primaries.values()].map(periodMsOf));
        for (const peer of links.keys()) askReplica(peer);
        askApiIfBehind(nowMs);
      }
      return nextRoundAtMs - nowMs;
    },
  };
}
