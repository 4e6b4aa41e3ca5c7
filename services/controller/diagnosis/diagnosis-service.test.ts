import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { OfferSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { putPod } from '../../../libs/model/pods/pod-operations.ts';
import { type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { LOCAL_CLUSTER, subjects } from '../../../libs/transport/bus/subjects.ts';
import { issueCertificate } from '../../../libs/transport/trust/authority.ts';
import { following, startTestServices } from '../../../test/support/services.ts';
import { createCaches } from '../caches.ts';
import { diagnoseObjects } from './diagnosis-service.ts';

const DAY_MS = 86_400_000;

test('each fault among the objects is named, and a sound one beside it is not', async () => {
  const { store, bus, context } = await startTestServices();
  const metadata = (name: string, namespace = '') => newMetadata({ name, namespace });
  const stored = (kind: Kind, name: string, rest: object) =>
    putObject(create(kind.schema, { metadata: metadata(name, kind.namespaced ? 'shop' : ''), ...rest }));
  const node = (name: string, status: string, agentVersion = packageVersion()) =>
    stored(kinds.Node, name, { status: { conditions: [{ type: 'Ready', status }], nodeInfo: { agentVersion } } });
  const pod = (name: string, ageMs: number) => {
    const creationTimestamp = new Date(Date.now() - ageMs).toISOString();
    return putPod(create(StoredPodSchema, { metadata: { ...metadata(name, 'shop'), creationTimestamp } }), 0n);
  };
  async function secret(name: string, lifetimeMs: number) {
    const { certificate } = await issueCertificate(context.keys.authority, {
      commonName: name,
      names: [name],
      lifetimeMs,
    });
    return stored(kinds.Secret, name, { data: { 'tls.crt': Buffer.from(certificate) } });
  }
  const volumeGroups = [{ name: 'fast', condition: 'DiskFault', message: 'it is not there' }, { name: 'slow' }];
  await store.write([
    node('well', 'True'),
    node('gone', 'Unknown'),
    node('future', 'True', '9.0.0'),
    stored(kinds.NodeLocalStorage, 'well', { status: { nodeStorageInfo: { volumeGroups } } }),
    stored(kinds.PersistentVolumeClaim, 'sound', { status: { phase: 'Bound' } }),
    stored(kinds.PersistentVolume, 'orphan', { status: { data: { state: 'Lost', message: 'no node' } } }),
    stored(kinds.Job, 'once', { status: { conditions: [{ type: 'Failed', status: 'True', message: 'too late' }] } }),
    pod('stuck', 600_000),
    pod('fresh', 0),
    ...(await Promise.all([secret('good', 90 * DAY_MS), secret('soon', DAY_MS / 4), secret('over', -DAY_MS)])),
    stored(kinds.Ingress, 'web', {
      metadata: { namespace: 'shop', name: 'web', annotations: { 'haproxy.org/auth-type': 'basic-auth' } },
      spec: { tls: ['good', 'soon', 'over', 'absent'].map((secretName) => ({ secretName })) },
    }),
  ]);
  const caches = createCaches(store, bus);
  await Promise.all(caches.all.map(following));
  bus.publish(subjects.offer(LOCAL_CLUSTER, 'well'), toBinary(OfferSchema, { sentAtMs: BigInt(Date.now()) }));
  await expect.poll(() => caches.offers.offers.size).toBe(1);

  const faultsAt = (nowMs: number) =>
    diagnoseObjects(caches, nowMs).flatMap(({ status, message }) => (status === 'ok' ? [] : `${status}: ${message}`));
  expect(faultsAt(Date.now())).toEqual([
    'failure: no word from gone',
    expect.stringMatching(/^failure: .* future runs 9.0.0$/),
    expect.stringMatching(/^note: the cluster has no pod network/),
    'failure: fast on well: it is not there',
    'failure: PersistentVolume orphan is lost: no node',
    'warning: Job shop/once has failed: too late',
    'warning: shop/stuck waited over 5 minutes for a node',
    expect.stringMatching(/^warning: .* shop\/soon expires at /),
    expect.stringMatching(/^failure: .* shop\/over expired at /),
    expect.stringMatching(/^failure: .* shop\/absent, which is missing/),
    expect.stringMatching(/^failure: Ingress shop\/web is closed .*auth-type/),
  ]);
  expect(faultsAt(Date.now() + 120_000)).toContainEqual(expect.stringMatching(/^warning: well is 1\d\d s behind$/));
});
