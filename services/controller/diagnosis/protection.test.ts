import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { OfferSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { ReplicationReportSchema } from '../../../gen/berth/internal/v1/replication_pb.ts';
import { FailoverSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { registry } from '../../../libs/basics/metrics/metrics.ts';
import { type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { LOCAL_CLUSTER, subjects } from '../../../libs/transport/bus/subjects.ts';
import { following, startTestServices } from '../../../test/support/services.ts';
import { createCaches } from '../caches.ts';
import { diagnoseObjects } from './diagnosis-service.ts';
import { reportProtectionMetrics } from './protection-metrics.ts';

const CHECKS = ['replicas', 'diverged', 'restic', 'unprotected'];

const stored = (kind: Kind, name: string, rest: object) =>
  putObject(
    create(kind.schema, { metadata: newMetadata({ name, namespace: kind.namespaced ? 'shop' : '' }), ...rest }),
  );

const claimed = (name: string, spec: object = {}, status: object = {}) => [
  stored(kinds.PersistentVolumeClaim, name, { status: { phase: 'Bound' } }),
  stored(kinds.PersistentVolume, `pv-${name}`, {
    spec: { claimRef: { namespace: 'shop', name }, allocation: { node: 'n1' }, ...spec },
    status: { phase: 'Bound', data: { state: 'Ready' }, ...status },
  }),
];

test('doctor and the metrics show ages, what is unprotected or diverged, and failed backups', async () => {
  const { store, bus } = await startTestServices();
  const copies = [{ role: 'Replica', id: 'r', allocation: { node: 'n2' } }];
  const backups = [{ policy: 'shop/nightly', lastBackupTime: '2026-01-01T00:00:00Z', restoreTestProblem: 'exit 1' }];
  await store.write([
    stored(kinds.Node, 'n2', { status: { conditions: [{ type: 'Ready', status: 'True' }] } }),
    stored(kinds.NodeLocalStorage, 'n1', { status: {} }),
    ...claimed('db', { replication: { copies: 3 }, copies }),
    ...claimed('saved', {}, { backups }),
    ...Array.from({ length: 12 }, (_, index) => claimed(`bare-${10 + index}`)).flat(),
    stored(kinds.PersistentVolume, 'old', {
      spec: { allocation: { node: 'n3' }, divergedFrom: { volume: { name: 'pv-db' } } },
      status: { phase: 'Released' },
    }),
  ]);
  const caches = createCaches(store, bus);
  await Promise.all(caches.all.map(following));
  const scope = new AbortController();
  onTestFinished(() => scope.abort());
  // Other test files in this process have counted failovers.
  registry.getSingleMetric('berth_volume_failovers_total')?.reset();
  reportProtectionMetrics(scope.signal, caches);
  function reportAge(ageMs: number) {
    const replicas = [{ volume: 'pv-db', id: 'r', ageMs, repairedBytes: 4096 }];
    const replication = toBinary(ReplicationReportSchema, { replicas });
    bus.publish(subjects.offer(LOCAL_CLUSTER, 'n2'), toBinary(OfferSchema, { replication }));
  }
  const findings = () =>
    diagnoseObjects(caches, Date.now()).flatMap(({ check, status, message }) =>
      CHECKS.includes(check) ? `${status}: ${message}` : [],
    );

  reportAge(1_000);
  await expect
    .poll(findings)
    .toEqual([
      expect.stringMatching(/^ok: 1 replica, at most \d+s old$/),
      'warning: old on n3 holds what pv-db had there before a failover',
      'warning: a policy picks volumes on n1, without restic',
      ...Array.from({ length: 10 }, (_, index) => `note: shop/bare-${10 + index} has one copy and no backup`),
      'note: and 2 more',
    ]);
  reportAge(1_200_000);
  await expect.poll(findings).toContain('note: shop/db on n2: late, 20m old');

  const volume = await store.getObject(kinds.PersistentVolume, 'pv-db');
  await store.write([
    putObject({ ...volume, status: { ...volume.status, lastFailover: create(FailoverSchema, { time: 'now' }) } }),
  ]);
  await caches.informer(kinds.PersistentVolume).catchUp();
  expect((await registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'berth_volume_copies{count="wanted"} 3',
      'berth_volume_copies{count="whole"} 2',
      'berth_replicas{state="Late"} 1',
      expect.stringMatching(/^berth_replica_age_seconds\{volume="pv-db",node="n2"\} 12\d\d/),
      'berth_replica_repaired_bytes 4096',
      'berth_volume_failovers_total 1',
      'berth_volumes_unprotected 12',
      'berth_backup_last_timestamp_seconds{volume="pv-saved"} 1767225600',
      'berth_backup_problems{work="backup"} 0',
      'berth_backup_problems{work="restore-test"} 1',
    ]),
  );
});
