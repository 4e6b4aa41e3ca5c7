import { readFileSync } from 'node:fs';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { VolumeSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { PersistentVolumeSchema, VolumeSnapshotSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { parseQuantity } from '../../../model/resources/quantity.ts';
import { claim, inventory, mounts, storageClass, user } from './disks.fixture.ts';
import { DiskLedger } from './ledger.ts';
import { parseAntiAffinity, rawScore, scaleScores, scoreDisks } from './score.ts';
import { fitDisks } from './search.ts';

const { cases } = JSON.parse(readFileSync(new URL('../../../../test/cases/storage.json', import.meta.url), 'utf8'));
const DRIVER = 'local.csi.aliyun.com';

/** As open-local's driver writes it. */
function openLocalVolume(name, node, size, volumeAttributes) {
  const matchExpressions = [{ key: 'kubernetes.io/hostname', operator: 'In', values: [node] }];
  return create(PersistentVolumeSchema, {
    metadata: { name },
    spec: {
      capacity: { storage: size },
      claimRef: { namespace: 'default', name, uid: `uid-${name}` },
      csi: { driver: DRIVER, volumeAttributes },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
    },
  });
}

function addNode(ledger, { name: node, volumeGroups = [], noStorageRecord, ...disks }) {
  if (noStorageRecord) return;
  ledger.set(
    inventory(
      node,
      Object.fromEntries(volumeGroups.map(({ name, allocatable }) => [name, String(allocatable)])),
      disks,
    ),
  );
  for (const { name: vgName, volumes = [] } of volumeGroups) {
    for (const [index, { size, reserved, resizeTo, readOnlySnapshot }] of volumes.entries()) {
      const id = `${node}-${vgName}-${index}`;
      const attributes = { volumeType: 'LVM', vgName, 'csi.aliyun.com/readonly': String(Boolean(readOnlySnapshot)) };
      if (reserved) ledger.hold(id, [{ id, node, type: 'LVM', pool: vgName, bytes: parseQuantity(size) }]);
      else ledger.set(openLocalVolume(id, node, size, attributes));
      if (resizeTo) ledger.set(claim(id, resizeTo));
    }
  }
  for (const [volumeType, all = []] of [
    ['Device', disks.devices],
    ['MountPoint', disks.mountPoints],
  ]) {
    for (const { name } of all.filter(({ allocated }) => allocated)) {
      ledger.set(openLocalVolume(`${node}${name}`, node, '1Gi', { volumeType, [volumeType]: name }));
    }
  }
}

/** Stores what the claim needs, and gives the pod's volume for it. */
function addClaim(ledger, { name, type, size, vgName = '', media = '', via, boundTo, readOnlySnapshotOn }) {
  if (via === 'inline')
    return create(VolumeSchema, { name, csi: { driver: DRIVER, volumeAttributes: { vgName, ...(size && { size }) } } });
  ledger.set(
    storageClass(name, { volumeType: type, vgName, mediaType: media }, type === 'Other' ? 'nfs.example.com' : DRIVER),
  );
  const dataSource = readOnlySnapshotOn === undefined ? undefined : { kind: 'VolumeSnapshot', name };
  const made = claim(name, size, { storageClassName: name, dataSource });
  if (via === 'ephemeral')
    return create(VolumeSchema, { name, ephemeral: { volumeClaimTemplate: { spec: made.spec } } });
  ledger.set(made);
  // The node's own list has charged it already.
  if (boundTo) ledger.set(openLocalVolume(name, boundTo, size, { volumeType: type, vgName: 'counted' }));
  if (dataSource) {
    const spec = { volumeSnapshotClassName: 'in-place', source: { persistentVolumeClaimName: 'source' } };
    ledger.set(create(VolumeSnapshotSchema, { metadata: { namespace: 'default', name }, spec }));
    const source = claim('source', size);
    source.metadata.annotations['volume.kubernetes.io/selected-node'] = readOnlySnapshotOn;
    if (readOnlySnapshotOn) ledger.set(source);
  }
  return mounts(name)[0];
}

test.each(cases)('$id: $about', ({ nodes, claims, strategy, antiAffinity = '', expected }) => {
  const ledger = new DiskLedger({ allowsForeignVolumes: true, assumesClaimsExist: true });
  ledger.storageIndex.readOnlySnapshotClasses.add('in-place');
  ledger.set(storageClass('lvm'));
  for (const node of nodes) addNode(ledger, node);
  const request = ledger.requestOf(
    user(
      'pod',
      claims.map((each) => addClaim(ledger, each)),
    ),
  );
  const policy = { strategy, antiAffinity: parseAntiAffinity(antiAffinity) };

  const actual = { feasible: [], rejected: {}, scores: {} };
  const placement = {};
  for (const { name } of nodes) {
    const space = ledger.spaceOn(name);
    const fit = fitDisks(request, space, strategy);
    if (!fit.fits) actual.rejected[name] = fit.reason;
    else {
      actual.feasible.push(name);
      actual.scores[name] = scoreDisks(request, space, fit.choices, policy);
      placement[name] = Object.fromEntries(fit.choices.map(({ need, pool }) => [need.name, pool.name]));
    }
  }
  const scaled = scaleScores(Object.values(actual.scores).map(rawScore));
  const extenderScores = Object.fromEntries(actual.feasible.map((name, index) => [name, scaled[index]]));
  expect({ ...actual, extenderScores, ...(expected.placement && { placement }) }).toEqual(expected);
});

test.each(['Device=11', 'Disk', 'Device=5, MountPoint', 'Device=', 'device', 'Device,'])(
  'the weights %j are refused',
  (text) => {
    expect(() => parseAntiAffinity(text)).toThrow('expected MountPoint or Device');
  },
);
