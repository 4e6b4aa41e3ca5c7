import { describe, expect, test } from 'vitest';
import { planFailover } from './failover-plan.ts';
import { planRequest } from './failover-request.ts';
import { BUILDING, DELETED, group, member, replicated, silentFor } from './replicas.fixture.ts';

const automatic = { failover: 'Automatic' };
const dead = { n1: silentFor(30_000) };
/** A replica that has not heard from the primary for 0.4 of the lease. */
const cutOff = (report = {}, rest = {}) => ({ report: { primarySilentMs: 8_000, ...report }, ...rest });
const auto = (replicas, name = 'a') => member(name, replicas, automatic);
const podOf = (kind?: string, nodeName = '') => ({
  node: 'n1',
  spec: { nodeName },
  metadata: { name: 'db', ownerReferences: kind ? [{ kind, controller: true }] : [] },
});

function stepOf(given: ReturnType<typeof group>, epochStart = 0n): string {
  const { action, candidate, requested, message, cause } = planFailover(given, epochStart);
  return [action, candidate?.node, requested && 'by request', message ?? cause].filter(Boolean).join(' ');
}

describe('unasked', () => {
  const faulty = (faultMs: number) => [{ ...auto({ n2: {} }), faultMs }];
  test.each([
    ['neither hears the primary', group([auto({ n2: cutOff() })], { n1: { silentMs: 8_000 } }), /^fence n2 n1/],
    ['only the control plane is cut off', group([auto({ n2: {} })], dead), /^wait .*no whole replica has lost touch/],
    ['only the replica is cut off', group([auto({ n2: cutOff() })], { n1: { silentMs: 7_999 } }), /^wait$/],
    ['only an unfilled replica is cut off', group([auto({ n2: {}, n3: cutOff({ ageMs: undefined }) })], dead), /^wait/],
    ['the controller was cut off', group([auto({ n2: cutOff() })], {}, { sinceOfferMs: 60_000 }), /^wait$/],
    ['a deleted node still offers', group([auto({ n2: cutOff() })], { n1: DELETED }, { sinceOfferMs: 1 }), /^wait$/],
    ['two could take over', group([auto({ n2: cutOff(), n3: cutOff({ ageMs: 1 }) })], dead), /^fence n3/],
    ['the class says Manual', group([member('a', { n2: cutOff() })], dead), /^wait .*failover a --node-is-gone/],
    ['one member says Manual', group([auto({ n2: cutOff() }), member('b', { n2: cutOff() })], dead), /^wait/],
    ['the replica is too old', group([auto({ n2: cutOff({ ageMs: 120_001 }) })], dead), /^wait .*maxCopyAge/],
    ['it is of an earlier generation', group([auto({ n2: cutOff({ generation: 0 }) })], dead), /^wait .*earlier/],
    ['it is of a later one', group([auto({ n2: cutOff({ generation: 2 }) })], dead), /^wait .*does not know/],
    [
      'its node is cordoned',
      group([auto({ n2: cutOff() })], { ...dead, n2: { isCordoned: true } }),
      /^wait .*cordoned/,
    ],
    ['a member is not whole', group([auto({ n2: cutOff() }), auto({ n2: BUILDING }, 'b')], dead), /^wait .*not whole/],
    ['it is whole on a failing disk', group([auto({ n2: cutOff({ failed: true }) })], dead), /^wait .*has failed/],
    ['members differ', group([auto({ n2: cutOff() }), auto({ n2: cutOff({ capture: 'd' }) }, 'b')], dead), /instants/],
    ['the pod is bare', group([auto({ n2: cutOff() })], dead, { pods: [podOf()] }), /^wait .*no workload/],
    ['it is a daemon', group([auto({ n2: cutOff() })], dead, { pods: [podOf('DaemonSet')] }), /^wait .*DaemonSet/],
    [
      'it needs another volume',
      group([auto({ n2: cutOff() })], dead, { podVolumes: [replicated('b', [])] }),
      /needs b/,
    ],
    ['it is pinned', group([auto({ n2: cutOff() })], dead, { pods: [podOf('StatefulSet', 'n1')] }), /^wait .*pinned/],
    [
      'its rules shut out the newest replica',
      group([auto({ n2: cutOff(), n3: cutOff({ ageMs: 1 }) })], dead, {
        whyPodsCannotRunOn: (node: string) => (node === 'n3' ? 'it has a taint' : undefined),
      }),
      /^fence n2/,
    ],
    ['the store was restored', group([auto({ n2: cutOff() })], dead, { followsStore: false }), /^wait .*restored/],
    ['the data has just gone missing', group(faulty(59_000)), /^wait$/],
    ['it stays missing', group(faulty(60_000)), /^fence n2 by request/],
  ])('when %s', (_what, given, expected) => {
    expect(stepOf(given)).toMatch(expected);
  });
});

describe('a fence', () => {
  const fenced = (fence, replica, replication = automatic) => [
    member('a', { n2: replica }, { ...replication, fence: { id: 'f', node: 'n2', term: 5n, ...fence } }),
  ];
  const obeyed = (fencedMs: number, report = {}) => cutOff(report, { fencedMs });
  const [asked, gone] = [{ requested: true }, { requested: true, nodeIsGone: true }];
  const stopped = { hasStoppedFor: (id: string) => id === 'f' };

  test.each([
    ['has not outlasted the lease', group(fenced({}, obeyed(23_999)), dead), /^wait$/],
    ['has', group(fenced({}, obeyed(24_001)), dead), /^promote n2$/],
    ['is not obeyed yet', group(fenced(gone, cutOff()), dead), /^wait$/],
    ['is never obeyed', group(fenced(gone, cutOff()), dead, { unobeyedMs: 60_000 }), /^lift .*not obeyed/],
    ['misses an offer of its replica', group(fenced(gone, obeyed(0)), { ...dead, n2: { isHeard: false } }), /^wait$/],
    ['has the word that the node is off', group(fenced(gone, obeyed(0), {}), dead), /^promote/],
    ['has no lease to wait out', group(fenced(asked, obeyed(1e9), {}), dead), /^wait .*--node-is-gone/],
    ['has none, and a deleted node', group(fenced(asked, obeyed(1e9), {}), { n1: DELETED }), /^wait .*--node-is-gone/],
    ['names a replica that no lease covers', group(fenced(asked, obeyed(1e9, { generation: 0 })), dead), /^wait/],
    ['is confirmed by the primary', group(fenced(asked, obeyed(0), {}), {}, stopped), /^promote/],
    ['is confirmed, though it was not requested', group(fenced({}, obeyed(0)), dead, stopped), /^wait$/],
    ['sees the primary offer again', group(fenced({}, obeyed(1e9))), /^lift n1 was heard/],
    ['sees it reach the replica', group(fenced({}, obeyed(1e9, { primarySilentMs: 0 })), dead), /^lift/],
    ['was requested, and sees it return', group(fenced(asked, obeyed(0))), /^wait$/],
    ['loses its replica', group(fenced(gone, obeyed(0)), { ...dead, n2: silentFor(1) }), /^lift n2 is silent/],
    ['finds it not whole', group(fenced(gone, obeyed(0, { ageMs: undefined })), dead), /^lift .*not whole/],
    ['meets a new leader', group(fenced({}, { report: undefined, isAwaited: true }), dead), /^wait$/],
  ])('that %s', (_what, given, expected) => {
    expect(stepOf(given)).toMatch(expected);
  });

  test('from before a restore is lifted, whatever it says', () => {
    expect([5n, 6n].map((epoch) => stepOf(group(fenced(gone, obeyed(0)), dead), epoch).split(' ')[0])).toEqual([
      'promote',
      'lift',
    ]);
  });

  test('keeps its id and its wait when the operator adds to it', () => {
    const given = group(fenced({}, obeyed(4_000)), dead);
    expect(planRequest({ claim: 'a' }, given.members[0].volume, given)).toMatchObject({
      standing: { id: 'f' },
      waitMs: 20_000,
    });
  });
});

describe('a request', () => {
  const ask = (given, request = {}) => planRequest({ claim: 'a', ...request }, given.members[0].volume, given);
  const manual = [member('a', { n2: {}, n3: { report: { ageMs: 1 } } })];
  const nodeIsGone = true;

  test.each([
    [group([member('a', {})]), {}, 'has no replica'],
    [group(manual), { nodeIsGone }, 'n1 is not gone'],
    [group(manual), { node: 'n1' }, 'has the primary copy'],
    [group(manual), { node: 'n4' }, 'no replica on n4'],
    [group(manual, dead), {}, 'may still be writing'],
    [group(manual, { n1: DELETED }), {}, 'may still be writing'],
    [group([member('a', { n2: BUILDING })], dead), { nodeIsGone }, 'not whole'],
  ])('is refused with its cause: %#', (given, request, cause) => {
    expect(() => ask(given, request)).toThrow(cause);
  });

  test('takes the newest replica, and leaves a healthy primary to a move', () => {
    expect(ask(group(manual, dead), { nodeIsGone })).toMatchObject({ candidate: { node: 'n3' }, shouldMove: false });
    expect(ask(group(manual), { node: 'n2' })).toMatchObject({ candidate: { node: 'n2' }, shouldMove: true });
    expect(ask(group([auto({ n2: {} })], dead))).toMatchObject({ waitMs: 24_000 });
  });

  test('is not held up by a member that is not whole, and says that it stays', () => {
    const { candidate, warnings } = ask(group([...manual, member('b', { n3: BUILDING })], dead), { nodeIsGone });
    expect([candidate.members.length, warnings]).toEqual([1, [expect.stringContaining('b stays on n1')]]);
  });
});
