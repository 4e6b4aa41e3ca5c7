import { create, fromBinary } from '@bufbuild/protobuf';
import { describe, expect, test } from 'vitest';
import { FailoverSchema, VolumeCopySchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { replicasOf, withCopies, withDiscarded } from '../../../../libs/model/volumes/copies.ts';
import { promoted, withFence } from '../../../../libs/model/volumes/failover.ts';
import { allocationOn, replicated } from '../replicas/replicas.fixture.ts';
import { PHASES } from './phases.ts';
import { switched } from './switch.ts';

/** One step of a move from `old` to `new` that has switched. `nodes` has the Ready condition of each that exists. */
async function stepIn(phase: string, nodes: Record<string, string>, { state = 'Ready', cancel = false } = {}) {
  const volume = create(kinds.PersistentVolume.schema, {
    metadata: { name: 'data', uid: 'uid' },
    spec: { allocation: { node: 'new' }, copies: [{ allocation: { node: 'old' }, role: 'Superseded' }] },
    status: { data: { state } },
  });
  const move = create(kinds.VolumeMove.schema, {
    metadata: { name: 'move' },
    spec: { cancel },
    status: { phase, source: 'old', destination: 'new', volumes: [{ name: 'data', uid: 'uid' }] },
  });
  const nodeWith = (status: string) =>
    create(kinds.Node.schema, { status: { conditions: [{ type: 'Ready', status }] } });
  const items = new Map(Object.entries(nodes).map(([name, ready]) => [name, nodeWith(ready)]));
  let wipes = false;
  const context = {
    informer: () => ({ items, catchUp() {} }),
    view: { storageIndex: { volumes: new Map([['data', volume]]) }, usersOf: () => [] },
    runStep() {
      wipes = true;
      return { done: true };
    },
  };
  const { status } = await PHASES.get(phase)({ move, status: move.status, memory: {}, context });
  return { phase: status?.phase ?? phase, wipes };
}

test.each([
  ['Starting', { old: 'True', new: 'True' }, {}, 'Freeing', false],
  ['Starting', { old: 'Unknown', new: 'True' }, {}, 'Starting', false],
  ['Starting', { old: 'True', new: 'Unknown' }, { state: 'Unknown', cancel: true }, 'Starting', false],
  ['Starting', { old: 'True' }, { state: 'Lost' }, 'Starting', false],
  ['Starting', { old: 'True' }, { state: 'Lost', cancel: true }, 'Undoing', false],
  ['Freeing', { old: 'True', new: 'True' }, {}, 'Succeeded', true],
  ['Freeing', { old: 'True', new: 'Unknown' }, { state: 'Unknown' }, 'Freeing', false],
  ['Freeing', { old: 'True', new: 'True' }, { state: 'Missing' }, 'Freeing', false],
  ['Freeing', { old: 'True' }, { state: 'Lost', cancel: true }, 'Failed', false],
])('%s, with the nodes %j and %j, leads to %s (wiping the source: %s)', async (from, nodes, given, phase, wipes) => {
  expect(await stepIn(from, nodes, given)).toEqual({ phase, wipes });
});

test('a refused group releases what it had reserved and chooses again, but not for ever', async () => {
  const volumes = [
    { name: 'a', uid: 'a' },
    { name: 'b', uid: 'b' },
  ];
  const reserved = create(kinds.PersistentVolume.schema, {
    metadata: volumes[0],
    spec: { allocation: { node: 'old' }, copies: [{ allocation: { node: 'new' }, role: 'Incoming' }] },
  });
  const move = create(kinds.VolumeMove.schema, { status: { source: 'old', destination: 'new', volumes } });
  const items = new Map(['old', 'new'].map((name) => [name, { status: { transfer: {} } }]));
  const context = {
    informer: () => ({ items, catchUp() {} }),
    view: { storageIndex: { volumes: new Map([['a', reserved]]) } },
    allocate: ({ value }) => (value.key === 'b' ? 'new is full' : undefined),
    runStep: () => ({ done: true }),
  };
  const state = { move, status: move.status, memory: {}, context };
  const reserve = () => PHASES.get('Reserving')(state);

  const { status, writes } = await reserve();
  expect(status).toMatchObject({ phase: 'Pending', source: '', destination: '', volumes: [] });
  expect(writes.map(({ value }) => fromBinary(kinds.PersistentVolume.schema, value).spec.copies)).toEqual([[]]);
  for (let refusals = 2; refusals < 5; refusals++) expect((await reserve()).status.phase).toBe('Pending');
  expect((await reserve()).status).toEqual({ phase: 'Undoing', failure: 'new is full' });
});

describe('a move by replica', () => {
  const before = replicated('a', ['n2', 'n3']);
  const after = switched(before, 'n2');
  const takenTo = (volume, from: string, to: string) => promoted(volume, create(FailoverSchema, { from, to }));

  async function step(phase: string, volume, nodes = ['n1', 'n2', 'n3']) {
    const volumes = [{ name: 'pv-a', uid: 'volume-a', dataGeneration: 1 }];
    const move = create(kinds.VolumeMove.schema, { status: { phase, source: 'n1', destination: 'n2', volumes } });
    const items = new Map(nodes.map((name) => [name, { status: { transfer: {} } }]));
    const steps = [];
    const context = {
      informer: () => ({ items, catchUp() {} }),
      view: { storageIndex: { volumes: new Map([['pv-a', volume]]) }, usersOf: () => [] },
      runStep: (node, { handler }) => steps.push(`${handler} ${node}`),
    };
    const { status, writes = [] } = await PHASES.get(phase)({ move, status: move.status, memory: {}, context });
    return [status.phase ?? phase, status.failure, ...steps, writes.length > 0 && 'writes'].filter(Boolean).join(': ');
  }

  test('leaves the old primary copy as a replica under a new id', () => {
    const [former, third] = replicasOf(after.spec);
    expect(after.spec).toMatchObject({ allocation: { node: 'n2' }, dataGeneration: 2, secondCopy: undefined });
    expect([former.allocation.node, former.generation, third]).toEqual(['n1', 1, replicasOf(before.spec)[1]]);
    expect(former.id).not.toBe('a@n2');
  });

  test.each([
    ['Verifying', withFence(before, { id: 'f' }), undefined, /^Verifying$/],
    ['Verifying', takenTo(before, 'n1', 'n3'), undefined, /^Undoing: a has failed over to n3$/],
    ['Copying', withDiscarded(before, ['n2']), undefined, /^Undoing: .*discarded$/],
    ['Undoing', before, undefined, /^Cancelled: volume.unseal n1$/],
    ['Undoing', takenTo(before, 'n1', 'n3'), undefined, /^Cancelled$/],
    ['Starting', takenTo(after, 'n2', 'n1'), undefined, /^Failed: a has failed over to n1$/],
    ['Starting', after, ['n1', 'n3'], /^Failed: .*"berth volume failover a --node-is-gone"/],
    ['Freeing', after, undefined, /^Succeeded$/],
  ])('in %s wipes nothing, and gives way to a failover: %#', async (phase, volume, nodes, expected) => {
    expect(await step(phase, volume, nodes)).toMatch(expected);
  });
});

describe('a move of a replicated volume together with an ordinary one', () => {
  const incoming = create(VolumeCopySchema, { role: 'Incoming', allocation: allocationOn('n2'), generation: 2 });
  const before = [replicated('a', ['n2']), withCopies(replicated('b', []), [incoming])];
  const after = before.map((volume) => ({ ...switched(volume, 'n2'), status: volume.status }));

  /** The next phase, the steps that were run, and each written volume as its primary copy's node and its other copies. */
  async function step(phase: string, stored, { nodes = ['n1', 'n2'], cancel = false } = {}) {
    const volumes = stored.map(({ metadata: { name, uid } }) => ({ name, uid, dataGeneration: 1 }));
    const route = { phase, source: 'n1', destination: 'n2', volumes };
    const move = create(kinds.VolumeMove.schema, { spec: { cancel }, status: route });
    const items = new Map(nodes.map((name) => [name, { status: { transfer: {} } }]));
    const steps = [];
    const context = {
      informer: () => ({ items, catchUp() {} }),
      view: { storageIndex: { volumes: new Map(stored.map((each) => [each.metadata.name, each])) }, usersOf: () => [] },
      async runStep(node, { handler }, order) {
        steps.push(`${handler.replace('volume.', '')} ${(order.order ?? order).volume.at(-1)} ${node}`);
        return { done: true, sentBytes: 0, totalBytes: 0, checkedBytes: 0, tookMs: 0 };
      },
    };
    const memory = { finished: new Map(), sentBytes: new Map() };
    const { status, writes = [] } = await PHASES.get(phase)({ move, status: move.status, memory, context });
    const written = writes.map(({ value }) => {
      const { spec } = fromBinary(kinds.PersistentVolume.schema, value);
      const others = spec.copies.filter(({ role }) => role !== 'Clone');
      const copies = others.map(({ role, allocation }) => `${role} ${allocation.node}`);
      return [spec.claimRef.name, spec.allocation.node, ...copies].join(' ');
    });
    return [status.phase ?? status.message, ...steps, ...written];
  }

  test('switches both at once, and wipes only the ordinary copy', async () => {
    const copied = ['copy a n2', 'copy b n2'];
    expect(await step('Verifying', before)).toEqual(['Starting', ...copied, 'a n2 Replica n1', 'b n2 Superseded n1']);
    expect(await step('Freeing', after)).toEqual(['Succeeded', 'discard b n1', 'b n2']);
    expect(await step('Undoing', before)).toEqual(['Cancelled', 'unseal a n1', 'unseal b n1', 'discard b n2', 'b n1']);
  });

  test('after losing the destination, a cancellation takes back only the ordinary volume', async () => {
    const nodes = ['n1'];
    expect(await step('Starting', after, { nodes })).toEqual([
      expect.stringMatching(/volume cancel.*volume failover a/),
    ]);
    expect(await step('Starting', after, { nodes, cancel: true })).toEqual(['Undoing', 'b n1 Incoming n2']);
  });
});
