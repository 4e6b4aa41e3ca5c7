import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { TransferEndpointSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { claim, inventory, volumeOf } from '../../../../libs/decisions/placement/disks/disks.fixture.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { closing, settingsWith } from '../../../../test/support/services.ts';
import * as scheduler from '../../../scheduler-offer/main.ts';
import { settings as schedulerSettings } from '../../../scheduler-offer/settings.ts';
import { startDiskServices } from '../../../storage-extender/extender.fixture.ts';
import { start } from '../../main.ts';
import { settings } from '../../settings.ts';

test.each([
  ['chooses again', '', { phase: 'Copying', destination: 'n3', failure: '' }],
  ['is undone if it named the node', 'n2', { phase: 'Undoing', failure: 'n2 is 1 GiB short in volume group p' }],
])('a move whose destination a bind has just filled %s', async (_what, node, expected) => {
  const data = claim('data', '6Gi');
  const volume = volumeOf(data, 'n1', 'p', { provisioned: true, data: { state: 'Ready' } });
  const { name, uid } = volume.metadata;
  const third = create(kinds.Node.schema, {
    metadata: newMetadata({ name: 'n3' }),
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  });
  const chosen = create(kinds.VolumeMove.schema, {
    metadata: newMetadata({ name: 'move' }),
    spec: { volumeName: name, node },
    status: { phase: 'Reserving', source: 'n1', destination: 'n2', volumes: [{ name, uid, dataGeneration: 1 }] },
  });
  const { context, store, disks, offer } = await startDiskServices([
    data,
    volume,
    claim('rival', '15Gi'),
    third,
    inventory('n3', { p: '10Gi' }),
    chosen,
  ]);
  for (const each of ['n1', 'n2', 'n3']) {
    const stored = await store.getObject(kinds.NodeLocalStorage, each);
    stored.status.transfer = create(TransferEndpointSchema);
    await store.write([putObject(stored)]);
  }
  await closing(await scheduler.start(context, settingsWith(schedulerSettings))).ready();
  await disks.bindClaim({ key: 'default/rival', node: 'n2' });
  // The controller starts after the offers have arrived, since it would store their empty lists of disks.
  offer(['n1', 'n2', 'n3']);
  const group = { source: 'n1', volumes: [name] };
  await expect.poll(async () => (await disks.chooseDestinations({ groups: [group] })).destinations[0].node).toBe('n3');

  await closing(await start(context, settingsWith(settings))).ready();
  await expect.poll(async () => (await store.getObject(kinds.VolumeMove, 'move')).status).toMatchObject(expected);
});
