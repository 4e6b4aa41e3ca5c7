import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { LiveReplicaSchema } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { asLost } from './lost-claims.ts';

const policy = (namespace: string, name: string, spec: object) =>
  create(kinds.BackupPolicy.schema, { metadata: { namespace, name }, spec });

function judge({ node = 'gone', state = 'Ready', replica = '', volumeName = 'pvc-u', hasVolume = true }) {
  const claim = create(kinds.PersistentVolumeClaim.schema, {
    metadata: { namespace: 'shop', name: 'db', uid: 'u' },
    spec: { volumeName },
  });
  const volume = create(kinds.PersistentVolume.schema, {
    metadata: { name: 'pvc-u' },
    spec: { claimRef: { uid: 'u' }, allocation: { node } },
    status: { data: { state }, backups: [{ policy: 'shop/earlier' }] },
  });
  return asLost(claim, {
    nodes: new Set(['n1', 'n2']),
    namespaces: new Map([['shop', create(kinds.Namespace.schema, { metadata: { name: 'shop' } })]]),
    volumes: new Map(hasVolume ? [['pvc-u', volume]] : []),
    replicas: new Map([['pvc-u', replica ? [create(LiveReplicaSchema, { node: 'n2', state: replica })] : []]]),
    policies: [
      policy('ops', 'fleet', { selector: {}, namespaceSelector: {} }),
      policy('ops', 'local', { selector: {} }),
      policy('shop', 'earlier', { selector: { matchLabels: { a: 'b' } } }),
      policy('shop', 'others', { selector: { matchLabels: { a: 'b' } } }),
    ],
  });
}

test.each(['Ready', 'Unknown', 'Failed'])('a volume that is %s on a node of the cluster is not replaced', (state) => {
  expect(judge({ node: 'n1', state })).toBeUndefined();
});

test.each([
  [{}, { loss: 'lost with gone', wasUnused: false, obstacle: undefined }],
  [{ node: 'n1', state: 'Missing' }, { loss: 'missing on n1' }],
  [{ volumeName: '' }, { loss: 'lost with gone', wasUnused: false }],
  [{ hasVolume: false }, { loss: 'forgotten', wasUnused: false }],
  [{ hasVolume: false, volumeName: '' }, { wasUnused: true }],
  [{ replica: 'Building' }, { obstacle: undefined }],
  [{ replica: 'Late' }, { obstacle: expect.stringContaining('berth volume failover') }],
  [{ replica: 'Unknown' }, { obstacle: expect.stringContaining('n2 may have a replica') }],
])('a claim with %j is judged %j', (given, expected) => {
  expect(judge(given)).toMatchObject(expected);
});

test('its backups are sought with the policies that pick it, or that did', () => {
  expect(judge({})?.policies.map(({ metadata }) => metadata?.name)).toEqual(['fleet', 'earlier']);
});
