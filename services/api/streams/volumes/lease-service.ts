import { type LeasedVolume, VolumeLeaseService } from '../../../../gen/berth/internal/v1/volume_lease_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import {
  possibleSuccessorsOf,
  type RestoreDoubts,
  renewalByControlPlane,
} from '../../../../libs/model/volumes/lease.ts';
import { decodeObject } from '../../../../libs/transport/store/objects.ts';
import { HANDSHAKE_PREFIX, isHeld, RESTORES, readRestore } from '../../../../libs/transport/store/restores.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { access } from '../../auth/access.ts';
import { nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';

const VOLUMES_MAX = 4_096;

/** From storage and never a cache, which might not show a fence yet. */
async function readVolumes(store: Store, asked: readonly LeasedVolume[]): Promise<(PersistentVolume | undefined)[]> {
  const kind = kinds.PersistentVolume;
  const entries = await store.get(asked.map(({ name }) => ({ collection: kind.collection, key: name })));
  return entries.map((entry) => entry && decodeObject(kind, entry));
}

async function readDoubts(store: Store, caller: string, asked: readonly LeasedVolume[]): Promise<RestoreDoubts> {
  const restore = await readRestore(store);
  if (restore === undefined || isHeld(restore)) return { isRestoreHeld: isHeld(restore) };
  const volumes = await readVolumes(store, asked);
  const names = [...new Set([caller, ...volumes.flatMap((volume) => possibleSuccessorsOf(volume?.spec))])];
  const [handshakes, nodes] = await Promise.all([
    store.get(names.map((name) => ({ collection: RESTORES, key: HANDSHAKE_PREFIX + name }))),
    store.get(names.map((key) => ({ collection: kinds.Node.collection, key }))),
  ]);
  const settled = new Set(names.filter((_, index) => handshakes[index] || !nodes[index]));
  return { isRestoreHeld: false, isAwaited: (node) => !settled.has(node) };
}

/** Renews the leases of nodes that cannot reach all of their volumes' replicas. It writes nothing. */
export function serveVolumeLeases({ server, store }: Api): void {
  const needs: Needs<typeof VolumeLeaseService> = { renewVolumeLeases: access('get', 'persistentvolumes/lease') };
  server.add(VolumeLeaseService, needs, {
    async renewVolumeLeases({ volumes }, call) {
      const caller = nodeNameOf(call.caller);
      if (volumes.length > VOLUMES_MAX) invalid(`a request may name at most ${VOLUMES_MAX} volumes`);
      // In this order, since a node's handshake is stored after the promotion that it reports.
      const doubts = await readDoubts(store, caller, volumes);
      const stored = await readVolumes(store, volumes);
      const renewals = volumes.map(({ uid, generation }, index) =>
        renewalByControlPlane(stored[index], { uid, generation, caller }, doubts),
      );
      return { renewals };
    },
  });
}
