import { randomUUID } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { resolveSettings } from '../../libs/basics/process/settings.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import type { Identity } from '../../libs/transport/trust/identity.ts';
import { startEmbedded } from '../../server/embedded.ts';
import { createTeardown } from '../../server/lifecycle/shutdown.ts';
import { perMachine } from '../../server/services.ts';
import { podManifest, shell } from '../support/pods.ts';
import { closing, createTestContext } from '../support/services.ts';
import { startRelay, testIdentity } from '../support/tls.ts';
import { QUICK_VOLUMES } from '../support/volumes.ts';

const flags = { port: '0', httpPort: '0', httpsPort: '0', containerEngine: 'off', volumeImages: 'off' };

/** Gives a pod a Secret and moves a volume, and says which of them could be read between agents and api. */
async function readableOnTheWire(identity: Identity | undefined): Promise<string[]> {
  const context = await createTestContext({ identity });
  const teardown = closing(createTeardown(context.log));
  const valuesFor: Parameters<typeof startEmbedded>[0]['valuesFor'] = (table) =>
    resolveSettings(table, flags, QUICK_VOLUMES);
  const { apiAddress } = await startEmbedded({ ...context, teardown, nodes: 0, simulatedNodes: 0, valuesFor });
  const relay = closing(await startRelay(apiAddress));
  const { token } = await findCluster({ home: context.home });
  const ca = identity?.ca;
  for (const nodeName of ['a', 'b']) {
    const values = { ...valuesFor(perMachine.agent.settings), nodeName };
    const agent = closing(await perMachine.agent.start({ ...context, apiAddress: relay.address, token, ca }, values));
    onTestFinished(() => agent.stopPods());
    await agent.ready();
  }

  const markers = { secret: randomUUID(), volume: randomUUID() };
  const client = closing(await connect({ home: context.home }));
  const apply = (...items: object[]) =>
    client.apply(parseObjects(JSON.stringify({ apiVersion: 'v1', kind: 'List', items })));
  await apply(
    { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'key' }, stringData: { KEY: markers.secret } },
    podManifest('reader', [shell('test -n "$KEY"', { envFrom: [{ secretRef: { name: 'key' } }] })], {
      restartPolicy: 'Never',
    }),
    {
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: { name: 'data', annotations: { 'volume.kubernetes.io/selected-node': 'a' } },
      spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '16Mi' } } },
    },
  );
  const noteOn = (node: string): Promise<string> =>
    vi.waitFor(
      async () => {
        const [volume] = await client.list(kinds.PersistentVolume);
        expect([volume?.spec?.allocation?.node, volume?.status?.data?.state]).toEqual([node, 'Ready']);
        expect(volume?.status?.data?.path).toContain(`/${node}/`);
        return join(volume?.status?.data?.path ?? '', 'note');
      },
      { timeout: 30_000 },
    );
  await writeFile(await noteOn('a'), markers.volume);
  const [volume] = await client.list(kinds.PersistentVolume);
  const spec = { volumeName: volume?.metadata?.name, node: 'b' };
  await apply({ apiVersion: 'berth/v1', kind: 'VolumeMove', metadata: { name: 'm' }, spec });
  expect(await readFile(await noteOn('b'), 'utf8')).toBe(markers.volume);
  await expect.poll(async () => (await client.get(kinds.Pod, 'reader'))?.status?.phase).toBe('Succeeded');

  const captured = relay.captured();
  return Object.entries(markers).flatMap(([name, marker]) => (captured.includes(marker) ? name : []));
}

test('under TLS, neither a moved volume nor a Secret can be read between agent and api', async () => {
  expect(await readableOnTheWire(await testIdentity())).toEqual([]);
});

test('without TLS, the same capture shows the Secret, but no volume: agents encrypt those themselves', async () => {
  expect(await readableOnTheWire(undefined)).toEqual(['secret']);
});
