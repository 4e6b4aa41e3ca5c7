import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PersistentVolumeClaimSchema, PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { asCondition } from './health.ts';
import { isUnprotected, storedCopiesOf } from './protection.ts';
import { claimHealth, primaryHealth, volumeHealth } from './storage-health.ts';

const TIME = '2026-01-01T00:00:00Z';
const SILENT = { state: 'Unknown', message: 'n1 is silent' };
const replicaThat = (state: string, more = {}) => ({ replicas: [{ node: 'n2', state, ...more }] });

function volumeWith(status: object, spec: object = {}) {
  return create(PersistentVolumeSchema, {
    metadata: { name: 'pv' },
    spec: {
      claimRef: { namespace: 'shop', name: 'db' },
      allocation: { node: 'n1' },
      replication: { copies: 2 },
      copies: [{ role: 'Replica', allocation: { node: 'n2' } }],
      ...spec,
    },
    status: { phase: 'Bound', data: { state: 'Ready' }, ...replicaThat('Current'), ...status },
  });
}

test.each([
  ['healthy', '', {}, {}],
  ['degraded', 'its replica on n2 is late: no route', replicaThat('Late', { message: 'no route' }), {}],
  ['degraded', 'its replica on n2 is failed', replicaThat('Failed'), {}],
  ['degraded', 'its replica on n2 is unknown', replicaThat('Unknown'), {}],
  ['degraded', 'its replica on n2 is building', { replicas: [] }, {}],
  ['degraded', 'it has 1 of 2 copies: no room', { replicationMessage: 'no room' }, { copies: [] }],
  ['degraded', 'it is failing over to n2', {}, { replication: { copies: 2, fence: { node: 'n2' } } }],
  ['degraded', 'backup failed: full', { backups: [{ policy: 'shop/b', backupProblem: 'full' }] }, {}],
  ['degraded', 'backup failed: see BackupPolicy ops/b', { backups: [{ policy: 'ops/b', backupProblem: 'full' }] }, {}],
  ['degraded', 'restore test overdue', { backups: [{ policy: 'shop/b', restoreTestProblem: 'overdue' }] }, {}],
  ['healthy', '', { phase: 'Released', ...replicaThat('Late') }, {}],
  ['unknown', 'n1 is silent; "berth volume failover db -n shop" promotes a replica', { data: SILENT }, {}],
  ['unknown', 'n1 is silent', { data: SILENT, ...replicaThat('Building') }, {}],
])('a volume is %s: %s', (state, why, status, spec) => {
  expect(volumeHealth(volumeWith(status, spec))).toMatchObject({ state, why });
});

test('a late replica degrades the claim, which stays Bound, and leaves the primary copy usable', () => {
  const volume = volumeWith(replicaThat('Late'));
  const status = { phase: 'Bound', conditions: [asCondition(volumeHealth(volume))] };
  expect(claimHealth(create(PersistentVolumeClaimSchema, { status }))).toEqual(volumeHealth(volume));
  expect(volumeHealth(volume).word).toBe('Bound');
  expect(primaryHealth(volume).state).toBe('healthy');
});

test('only a whole replica or a finished backup protects a claim, and an ephemeral one needs neither', () => {
  const unprotected = (status: object, metadata = {}) =>
    isUnprotected(create(PersistentVolumeClaimSchema, { metadata }), storedCopiesOf(volumeWith(status)));
  const building = replicaThat('Building');
  expect(unprotected({})).toBe(false);
  expect(unprotected({ ...building, backups: [{ policy: 'a/b' }] })).toBe(true);
  expect(unprotected({ ...building, backups: [{ lastBackupTime: TIME }] })).toBe(false);
  expect(unprotected(building, { ownerReferences: [{ kind: 'Pod', controller: true }] })).toBe(false);
});
