import { VolumeLeaseService } from '../../../../gen/berth/internal/v1/volume_lease_pb.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { renewalByControlPlane } from '../../../../libs/model/volumes/lease.ts';
import { decodeObject } from '../../../../libs/transport/store/objects.ts';
import { isHeld, readRestore } from '../../../../libs/transport/store/restores.ts';
import { access } from '../../auth/access.ts';
import { nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';

const VOLUMES_MAX = 4_096;

/** Renews the leases of nodes that cannot reach all of their volumes' replicas. It writes nothing. */
export function serveVolumeLeases({ server, store }: Api): void {
  const kind = kinds.PersistentVolume;
  const needs: Needs<typeof VolumeLeaseService> = { renewVolumeLeases: access('get', 'persistentvolumes/lease') };
  server.add(VolumeLeaseService, needs, {
    async renewVolumeLeases({ volumes }, call) {
      const caller = nodeNameOf(call.caller);
      if (volumes.length > VOLUMES_MAX) invalid(`a request may name at most ${VOLUMES_MAX} volumes`);
      // From storage and never a cache, which might not show a fence yet.
      const entries = await store.get(volumes.map(({ name }) => ({ collection: kind.collection, key: name })));
      const isRestoreHeld = isHeld(await readRestore(store));
      const renewals = volumes.map(({ uid, generation }, index) => {
        const entry = entries[index];
        const volume = entry && decodeObject(kind, entry);
        return renewalByControlPlane(volume, { uid, generation, caller }, { isRestoreHeld });
      });
      return { renewals };
    },
  });
}
