import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { createRandom } from '../../chaos/random.ts';
import { ReplicaReportSchema } from '../../gen/berth/internal/v1/replication_pb.ts';
import { FailoverFenceSchema, PersistentVolumeSchema, ReplicationSchema } from '../../gen/berth/v1/volume_pb.ts';
import { replicaNodesOf } from '../../libs/model/volumes/copies.ts';
import { fenceOf, withFence } from '../../libs/model/volumes/failover.ts';
import { leaseStartMs, NEVER, renewalByControlPlane, renewalByReplica } from '../../libs/model/volumes/lease.ts';
import { planFailover } from '../../services/controller/volumes/replicas/failover-plan.ts';

// The rules of the lease and of the fence, played against each other over a network that loses, delays and reorders.

const LEASE_MS = 20_000;
const STEP_MS = 1_000;
/** From a deadline until the watchdog has stopped the writes. */
const STOP_MS = 1_500;
const REPLICAS = ['r1', 'r2'];
const REQUEST = { uid: 'uid', generation: 1, caller: 'p' };

const VOLUME = create(PersistentVolumeSchema, {
  metadata: { name: 'pv', uid: REQUEST.uid },
  spec: {
    allocation: { node: 'p' },
    dataGeneration: 1,
    copies: REPLICAS.map((node) => ({ role: 'Replica', id: node, allocation: { node } })),
    replication: create(ReplicationSchema, {
      copies: 3,
      failover: 'Automatic',
      leaseMilliseconds: LEASE_MS,
      maxCopyAgeSeconds: 120,
    }),
  },
  status: { phase: 'Bound' },
});

type Flaw = 'counting from the answer' | 'renewal by any one replica' | 'an api that ignores fences' | 'half the wait';

/** Whether the primary wrote after a promotion. Undefined if there was none. */
function play(seed: number, flaw?: Flaw): boolean | undefined {
  let state = createRandom(seed, 'failover').below(2 ** 31 - 2) + 1;
  const below = (limit: number): number => {
    state = (state * 48_271) % (2 ** 31 - 1);
    return state % limit;
  };
  const events = new Map<number, (() => void)[]>();
  /** By the two ends, the longest delay in steps. A negative one loses everything. */
  const links = new Map<string, number>();
  let nowMs = 0;

  function send(link: string, deliver: () => void): void {
    if (!links.has(link) || below(25) === 0) links.set(link, [-1, -1, 1, 1, 4, 30][below(6)] ?? 0);
    const longest = links.get(link) ?? 0;
    const atMs = nowMs + (1 + below(Math.max(1, longest))) * STEP_MS;
    if (longest > 0) events.set(atMs, [...(events.get(atMs) ?? []), deliver]);
  }

  // The primary's clock may be slow, and its PodSnapshot is never brought up to date.
  const rate = 1 - below(6) / 100;
  const grants = { byControlPlane: 0, byNode: new Map<string, number>() };
  let stored = { revision: 1, volume: VOLUME };
  const saved = new Map(REPLICAS.map((node) => [node, stored]));
  const reported = new Map<string, { sentAtMs: number; fence: string; sinceMs: number }>();
  let promotedAtMs: number | undefined;

  function askForLease(): void {
    const sentAtMs = nowMs * rate;
    const grantedFromMs = (): number => (flaw === 'counting from the answer' ? nowMs * rate : sentAtMs);
    send('p api', () => {
      const volume = flaw === 'an api that ignores fences' ? VOLUME : stored.volume;
      if (!renewalByControlPlane(volume, REQUEST, { isRestoreHeld: false }).granted) return;
      send(
        'api p',
        () => void Object.assign(grants, { byControlPlane: Math.max(grants.byControlPlane, grantedFromMs()) }),
      );
    });
    for (const node of replicaNodesOf(VOLUME.spec)) {
      send(`p ${node}`, () => {
        if (!renewalByReplica(saved.get(node)?.volume, REQUEST, { node, generation: 1 }).granted) return;
        send(`${node} p`, () => {
          for (const each of flaw === 'renewal by any one replica' ? REPLICAS : [node])
            grants.byNode.set(each, Math.max(grants.byNode.get(each) ?? NEVER, grantedFromMs()));
        });
      });
    }
  }

  function exchangeWith(node: string): void {
    const [snapshot, sentAtMs] = [stored, nowMs];
    send(`api ${node}`, () => snapshot.revision > (saved.get(node)?.revision ?? 0) && saved.set(node, snapshot));
    const seen = fenceOf(saved.get(node)?.volume ?? VOLUME);
    const fence = seen?.node === node ? seen.id : '';
    send(`${node} api`, () => {
      const last = reported.get(node);
      if (last && last.sentAtMs > sentAtMs) return;
      reported.set(node, { sentAtMs, fence, sinceMs: last?.fence === fence ? last.sinceMs : nowMs });
    });
  }

  /** Silence is only a hint, so here it is mostly false: the rules must be safe whatever the controller believes. */
  function control(): void {
    if (below(80) === 0) reported.clear();
    const { volume, revision } = stored;
    const silentMs = below(40) === 0 ? 0 : LEASE_MS;
    const replicas = REPLICAS.map((node) => {
      const { fence, sinceMs = 0 } = reported.get(node) ?? {};
      const report = create(ReplicaReportSchema, { ageMs: below(9), generation: 1, primarySilentMs: silentMs, fence });
      const waitedMs = (nowMs - sinceMs) * (flaw === 'half the wait' ? 2 : 1);
      const fencedMs = fence && fence === fenceOf(volume)?.id ? waitedMs : undefined;
      return { node, id: node, state: 'Current', report, ageMs: report.ageMs, failingMs: 0, fencedMs };
    });
    const nodeNamed = (name: string) => ({ exists: true, isReady: true, isHeard: name !== 'p', silentMs });
    const members = [{ volume, replicas, faultMs: 0 }];
    const withoutPods = { pods: [], podVolumes: [], whyPodsCannotRunOn: () => undefined };
    const group = { node: 'p', sinceOfferMs: silentMs, members, nodeNamed, ...withoutPods };
    const step = planFailover({ ...group, followsStore: true, unobeyedMs: 0 } as never, 0n);
    if (step.action === 'promote') promotedAtMs = nowMs;
    else if (step.action !== 'wait') {
      const node = step.action === 'fence' && step.candidate.node;
      const fence = node ? create(FailoverFenceSchema, { id: `fence-${revision}`, node }) : undefined;
      stored = { revision: revision + 1, volume: withFence(volume, fence) };
    }
  }

  // After a promotion the store and the nodes are left as they were, as if none of them had heard of it.
  for (; nowMs < (promotedAtMs ?? 150_000) + 60_000; nowMs += STEP_MS) {
    for (const deliver of events.get(nowMs) ?? []) deliver();
    askForLease();
    for (const node of REPLICAS) exchangeWith(node);
    if (promotedAtMs === undefined && nowMs > LEASE_MS) control();
    const stoppedAtMs = (leaseStartMs(VOLUME.spec, grants) + LEASE_MS) / rate + STOP_MS;
    if (promotedAtMs !== undefined && stoppedAtMs > nowMs) return true;
  }
  return promotedAtMs === undefined ? undefined : false;
}

const SEEDS = Array.from({ length: 200 }, (_, seed) => seed);

test('a primary has always stopped writing when a replica is promoted', () => {
  const outcomes = SEEDS.map((seed) => play(seed));
  expect(SEEDS.filter((seed) => outcomes[seed])).toEqual([]);
  expect(outcomes.filter((wroteAfter) => wroteAfter === false).length).toBeGreaterThan(SEEDS.length / 2);
});

test.each<Flaw>([
  'counting from the answer',
  'renewal by any one replica',
  'an api that ignores fences',
  'half the wait',
])('the model finds two writers with %s', (flaw) => {
  expect(SEEDS.some((seed) => play(seed, flaw))).toBe(true);
});
