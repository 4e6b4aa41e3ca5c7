import { expect, test } from 'vitest';
import {
  NodeLocalStorageSchema,
  PersistentVolumeClaimSchema,
  StorageClassSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { diskUserOf } from '../../../libs/client/kubernetes/local-disks.ts';
import { toMessage } from '../../../libs/client/kubernetes/objects.ts';
import { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { claim, inventory, OPEN_LOCAL, storageClass, using } from '../../../test/support/kubernetes-objects.ts';
import { createHolds } from './holds.ts';
import { filterNodes } from './node-filter.ts';

function setUp(lifetimeMs) {
  const ledger = new DiskLedger({ allowsForeignVolumes: true });
  for (const [node, vg] of Object.entries({ tiny: 1, one: 3, two: 4 }))
    ledger.set(toMessage(NodeLocalStorageSchema, inventory(node, { vg })));
  const holds = createHolds({ lifetimeMs, onRelease() {} });
  const volumes = [{ name: 'v', csi: { driver: OPEN_LOCAL, volumeAttributes: { vgName: 'vg', size: '2Gi' } } }];
  function filter(uid) {
    const pod = diskUserOf({ metadata: { name: uid, namespace: 'default', uid }, spec: { volumes } });
    const { request, passed, awaiting, refused } = filterNodes(
      { ledger, holds, policy: { strategy: 'binpack' } },
      pod,
      ['tiny', 'one', 'two'],
    );
    holds.add(uid, request.needs, passed);
    return { passed: [...passed.keys()], awaiting, refused: refused.map(([node]) => node) };
  }
  return { holds, filter };
}

test('a pod is charged to every node that it might have been given, until its node is known', () => {
  const { holds, filter } = setUp(60_000);
  expect(filter('a')).toEqual({ passed: ['one', 'two'], awaiting: [], refused: ['tiny'] });
  expect(filter('b')).toEqual({ passed: ['two'], awaiting: ['one'], refused: ['tiny'] });
  expect(filter('c')).toEqual({ passed: [], awaiting: ['one', 'two'], refused: ['tiny'] });
  holds.settle('a/v');
  expect(filter('c').passed).toEqual(['one', 'two']);
});

test("a pod whose planned group has been filled meanwhile is charged to the node's others", () => {
  const ledger = new DiskLedger({ allowsForeignVolumes: true });
  const lvm = storageClass('lvm', OPEN_LOCAL, { parameters: { volumeType: 'LVM' } });
  ledger.set(toMessage(StorageClassSchema, lvm));
  ledger.set(toMessage(NodeLocalStorageSchema, inventory('n', { left: 1, right: 1 })));
  const state = { ledger, holds: createHolds({ lifetimeMs: 60_000, onRelease() {} }), policy: { strategy: 'binpack' } };
  function filter(name) {
    const metadata = { name, namespace: 'default', uid: name };
    ledger.set(toMessage(PersistentVolumeClaimSchema, { ...claim(name, 'lvm'), metadata }));
    return filterNodes(state, diskUserOf({ metadata, spec: using(name) }), ['n']);
  }
  const { request, passed } = filter('first');
  state.holds.add('first', request.needs, passed);
  const [{ pool, bytes }] = passed.get('n');
  ledger.hold('promised by another replica', [{ node: 'n', type: 'LVM', pool: pool.name, bytes }]);
  expect(filter('third')).toMatchObject({ passed: new Map(), awaiting: ['n'] });
});

test('a hold that nothing ends lapses', async () => {
  const { holds, filter } = setUp(10);
  filter('a');
  await expect.poll(holds.size).toBe(0);
  expect(filter('b').passed).toEqual(['one', 'two']);
});
