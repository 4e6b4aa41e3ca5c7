import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ClaimStatusSchema, VolumeSnapshotSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { claim, ledgerOf, volumeOf } from '../../../libs/decisions/placement/disks/disks.fixture.ts';
import { isLost } from '../../../libs/model/pods/pod-marks.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { boundsOf } from '../../../libs/model/workloads/bounds.ts';
import { startController, workload } from '../controller.fixture.ts';
import { planClaim } from './claim-plan.ts';
import { planSnapshot } from './snapshot-plan.ts';
import { planVolume } from './volume-plan.ts';

const viewOf = (...objects) => ({
  storageIndex: ledgerOf(...objects).storageIndex,
  node: () => create(kinds.Node.schema),
  faultOf: () => undefined,
  pod: () => undefined,
  usersOf: () => [],
  exists: () => true,
});
const data = claim('a', '1Gi');
const withClaim = { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'a' } }] };

function volume(phase: string, spec = {}, metadata = {}) {
  const made = volumeOf(data, 'n1', 'p', { phase, provisioned: true });
  return { ...made, metadata: { ...made.metadata, ...metadata }, spec: { ...made.spec, ...spec } };
}

function snapshot(type: string, metadata = {}) {
  const status = { volume: { uid: 'volume-uid-a' }, creationTime: 'then', allocation: { node: 'n1', type } };
  return create(VolumeSnapshotSchema, { metadata: { namespace: 'default', name: 's', uid: 's', ...metadata }, status });
}

const deleting = { persistentVolumeReclaimPolicy: 'Delete' };
const marked = { deletionTimestamp: 'now' };

test.each([
  ['bound and marked', volume('Bound', deleting, marked), [data], 'Bound'],
  ['whose claim is gone', volume('Bound', deleting), [], 'Released'],
  ['whose claim has a namesake', volume('Bound'), [claim('a', '1Gi', { uid: 'new' })], 'Released'],
  ['retained', volume('Released'), [], 'Released'],
  ['deleted by policy', volume('Released', deleting), [], 'Wiping'],
  ['deleted by name', volume('Released', {}, marked), [], 'Wiping'],
  ['offered to a new claim', volume('Released', { ...deleting, claimRef: undefined }), [], 'Available'],
  ['with a copy elsewhere', volume('Released', { ...deleting, secondCopy: { node: 'n2' } }), [], 'Released'],
  ['with a snapshot on LVM', volume('Released', deleting), [snapshot('LVM')], 'Wiping'],
  ['with a snapshot that is a copy', volume('Released', deleting), [snapshot('Directory')], 'Wiping'],
])('data is wiped only when someone asked and nothing needs it: a volume %s', (_what, subject, others, phase) => {
  expect((planVolume(subject, viewOf(subject, ...others)).next ?? subject).status.phase).toBe(phase);
});

test('a snapshot outlasts its deletion until the volume restored from it is filled', () => {
  const doomed = snapshot('LVM', marked);
  const filled = volume('Bound', { origin: { snapshot: { uid: 's' } } });
  expect(planSnapshot(doomed, viewOf({ ...filled, status: { ...filled.status, provisioned: false } }))).toEqual({
    retryLater: true,
  });
  expect(planSnapshot(doomed, viewOf(filled)).next.status.wiping).toBe(true);
});

test('a claim whose volume is gone is lost, and asks for no empty one', () => {
  const bound = {
    ...claim('a', '1Gi', { volumeName: 'pvc-uid-a' }),
    status: create(ClaimStatusSchema, { phase: 'Bound' }),
  };
  const plan = planClaim(bound, viewOf(bound));
  expect([plan.next.status.phase, plan.request]).toEqual(['Lost', undefined]);
});

test("a claim cannot take another claim's volume, nor another namespace's data", () => {
  const heir = claim('b', '1Gi', { volumeName: 'pvc-uid-a' });
  const objection = (each) => planClaim(heir, viewOf(each)).next.status.conditions[0].message;
  expect(objection(volume('Bound'))).toContain('is bound to default/a');
  expect(objection(volume('Released', { claimRef: { namespace: 'bank', name: 'a' } }))).toContain(
    'holds the data of bank/a',
  );
});

test('an update never runs a second writer beside the first', () => {
  expect(boundsOf(workload(kinds.Deployment, 'db', 'v1', { pod: withClaim }), 1)).toEqual({
    maxSurge: 0,
    maxUnavailable: 1,
  });
});

test('on a silent node, a pod with a claim is not replaced along with the others', async () => {
  const flags = { nodeUnknownAfter: '500ms', replacePodsAfter: '600ms' };
  const { rollOut, podsOf, fleet, running } = await startController({ nodes: 6, flags });
  await rollOut(workload(kinds.Deployment, 'db', 'v1', { replicas: 1, pod: withClaim }), 1);
  await rollOut(workload(kinds.Deployment, 'web', 'v1', { replicas: 1 }), 1);
  const [[db], [web]] = [podsOf('db'), podsOf('web')];
  fleet.silent.add(db.node).add(web.node);
  await expect.poll(() => podsOf('web').some(({ key, node }) => key !== web.key && node !== '')).toBe(true);
  expect([running('db'), podsOf('db')[0].key, podsOf('db').some(isLost)]).toEqual([['v1?'], db.key, false]);
});
