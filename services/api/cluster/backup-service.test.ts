import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { RestoreSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { BackupService } from '../../../gen/berth/v1/backup_service_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { putBinding, putPod } from '../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, newMetadata, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { put } from '../../../libs/transport/store/operations.ts';
import {
  AFTER_BACKUP_LABEL,
  isHeld,
  LAST_RESTORE,
  readRestore,
  startOfEpoch,
} from '../../../libs/transport/store/restores.ts';
import { closing, settingsWith } from '../../../test/support/services.ts';
import { start as startPodSource } from '../../pod-source/main.ts';
import { storedPod } from '../../pod-source/pods.fixture.ts';
import { settings } from '../../pod-source/settings.ts';
import { startApi } from '../api.fixture.ts';
import { podConfig } from '../nodes/pod-config.ts';

/** A paused cluster with one node, which has not reported. */
async function startRestored() {
  const { context, store, client } = await startApi();
  await store.write([
    put(LAST_RESTORE, toBinary(RestoreSchema, { epochStart: startOfEpoch(7n) })),
    putObject(create(kinds.Node.schema, { metadata: newMetadata({ name: 'n1' }) })),
  ]);
  await closing(await startPodSource(context, settingsWith(settings))).ready();
  return { store, client, backups: createClient(BackupService, client.channel) };
}

test('a release waits for a silent node unless it is forced, and happens once', async () => {
  const { store, backups } = await startRestored();
  await expect(backups.releaseRestore({})).rejects.toThrow('what runs on n1; wait, or use --force');
  expect(isHeld(await readRestore(store))).toBe(true);
  await backups.releaseRestore({ force: true });
  expect(isHeld(await readRestore(store))).toBe(false);
  expect((await backups.describeRestore({})).awaited).toMatchObject([{ name: 'n1' }]);
  await expect(backups.releaseRestore({ force: true })).rejects.toThrow('no restore is waiting');
});

test('a pod that is known only by the word of its node gets Secrets only if a release listed it', async () => {
  const { store, client, backups } = await startRestored();
  await client.apply([create(kinds.Secret.schema, { metadata: { name: 'key' }, stringData: { text: 'hush' } })]);
  async function bind(name: string, labels: Record<string, string>, epochMs = Date.now()): Promise<void> {
    const pod = storedPod(name, { spec: { imagePullSecrets: [{ name: 'key' }] } });
    const metadata = { ...metaOf(pod), labels };
    await store.write([putPod({ ...pod, metadata }, 0n), putBinding(metadata, 'n1', timestamp(epochMs))]);
  }
  const secretsOf = async (name: string) => (await podConfig(store, 'n1', `default/${name}`)).secrets;
  await bind('backed-up', {});
  await bind('listed', { [AFTER_BACKUP_LABEL]: '7' });
  expect(await secretsOf('backed-up')).toHaveLength(1);
  await expect(secretsOf('listed')).rejects.toThrow('neither the restored backup nor its release');

  await backups.releaseRestore({ force: true });
  await bind('late', { [AFTER_BACKUP_LABEL]: '7' }, Date.now() + 1);
  expect(await secretsOf('listed')).toHaveLength(1);
  await expect(secretsOf('late')).rejects.toThrow('neither the restored backup nor its release');
});
