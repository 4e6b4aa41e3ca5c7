import { create, toBinary } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NodeService } from '../../../../gen/berth/internal/v1/node_pb.ts';
import { RestoreSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { TransferService } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { VolumeLeaseService } from '../../../../gen/berth/internal/v1/volume_lease_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { put } from '../../../../libs/transport/store/operations.ts';
import {
  HANDSHAKE_PREFIX,
  LAST_RESTORE,
  RESTORES,
  UNKNOWN_NODE_PREFIX,
} from '../../../../libs/transport/store/restores.ts';
import { startApi } from '../../api.fixture.ts';

test("api renews only the caller's own leases, and relays only between peers", async () => {
  const { client, store } = await startApi();
  const nodes = ['primary', 'replica', 'stranger'].map((name) => ({ name }));
  const [primary, replica, stranger] = (await createClient(NodeService, client.channel).join({ nodes })).tokens;
  const copies = [{ role: 'Replica', allocation: { node: 'replica' } }];
  const specs = { held: {}, fenced: { replication: { fence: { node: 'replica' } } }, lost: { dataGeneration: 2 } };
  const stored = Object.entries(specs).map(([name, more]) => {
    const spec = { allocation: { node: 'primary' }, dataGeneration: 1, copies, ...more };
    return putObject(create(kinds.PersistentVolume.schema, { metadata: { name, uid: name }, spec }));
  });
  await store.write(stored);

  const volumes = [...Object.keys(specs), 'absent', ''].map((name) => ({ name, uid: name, generation: 1 }));
  async function renew(token?: string): Promise<string[]> {
    const { renewals } = await createClient(VolumeLeaseService, client.channel).renewVolumeLeases(
      { volumes },
      { token },
    );
    return renewals.map(({ granted, superseded }) => (granted ? 'granted' : superseded ? 'superseded' : 'refused'));
  }
  expect(await renew(primary)).toEqual(['granted', 'refused', 'superseded', 'refused', 'refused']);
  expect(await renew(replica)).not.toContain('granted');
  await expect(renew()).rejects.toThrow("needs a node's token");

  // After a forced release, the replica's node may hold a primary copy that the store has forgotten.
  const restore = create(RestoreSchema, { releaseTime: new Date().toISOString() });
  await store.write([put(LAST_RESTORE, toBinary(RestoreSchema, restore))]);
  for (const node of ['primary', 'replica']) {
    expect((await renew(primary))[0]).toBe('refused');
    await store.write([put({ collection: RESTORES, key: HANDSHAKE_PREFIX + node }, new Uint8Array())]);
  }
  expect((await renew(primary))[0]).toBe('granted');

  // A replica's node that has no Node object was either deleted, or joined after the backup.
  const spec = {
    allocation: { node: 'primary' },
    dataGeneration: 1,
    copies: [{ ...copies[0], allocation: { node: 'new' } }],
  };
  await store.write([
    putObject(create(kinds.PersistentVolume.schema, { metadata: { name: 'absent', uid: 'absent' }, spec })),
  ]);
  expect((await renew(primary))[3]).toBe('granted');
  await store.write([put({ collection: RESTORES, key: `${UNKNOWN_NODE_PREFIX}new` }, new Uint8Array())]);
  expect((await renew(primary))[3]).toBe('refused');
  await store.write([put({ collection: RESTORES, key: `${HANDSHAKE_PREFIX}new` }, new Uint8Array())]);
  expect((await renew(primary))[3]).toBe('granted');

  async function relay(token: string | undefined, node: string, volume: string): Promise<unknown> {
    async function* requests() {
      yield { event: { case: 'peer', value: { node, volume } } } as const;
    }
    return createClient(TransferService, client.channel).pull(requests(), { token })[Symbol.asyncIterator]().next();
  }
  await expect(relay(stranger, 'primary', 'held')).rejects.toThrow('do not both hold');
  await expect(relay(primary, 'stranger', 'held')).rejects.toThrow('do not both hold');
  await expect(relay(primary, 'replica', '')).rejects.toThrow('do not both hold');
});
