import { type Restore, RestoreSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { type LeasedVolume, VolumeLeaseService } from '../../../../gen/berth/internal/v1/volume_lease_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import {
  possibleSuccessorsOf,
  type RestoreDoubts,
  renewalByControlPlane,
} from '../../../../libs/model/volumes/lease.ts';
import { decodeObject } from '../../../../libs/transport/store/objects.ts';
import {
  HANDSHAKE_PREFIX,
  isHeld,
  LAST_RESTORE,
  RESTORES,
  UNKNOWN_NODE_PREFIX,
} from '../../../../libs/transport/store/restores.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { access } from '../../auth/access.ts';
import { nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';

const VOLUMES_MAX = 4_096;

interface Stored {
  readonly restore: Restore | undefined;
  readonly volumes: (PersistentVolume | undefined)[];
}

/** From storage and never a cache, which might not show a fence yet. The lease runs meanwhile, so it is one read. */
async function readStored(store: Store, asked: readonly LeasedVolume[]): Promise<Stored> {
  const kind = kinds.PersistentVolume;
  const keys = asked.map(({ name }) => ({ collection: kind.collection, key: name }));
  const [restore, ...volumes] = await store.get([LAST_RESTORE, ...keys]);
  return {
    restore: restore && fromBinary(RestoreSchema, restore.value),
    volumes: volumes.map((entry) => entry && decodeObject(kind, entry)),
  };
}

async function readDoubts(store: Store, caller: string, { restore, volumes }: Stored): Promise<RestoreDoubts> {
  if (restore === undefined || isHeld(restore)) return { isRestoreHeld: isHeld(restore) };
  const names = [...new Set([caller, ...volumes.flatMap((volume) => possibleSuccessorsOf(volume?.spec))])];
  const namesIn = async (collection: string, prefix = ''): Promise<Set<string>> => {
    const entries = await store.get(names.map((name) => ({ collection, key: prefix + name })));
    return new Set(names.filter((_, index) => entries[index]));
  };
  const [reported, unknown, present] = await Promise.all([
    namesIn(RESTORES, HANDSHAKE_PREFIX),
    namesIn(RESTORES, UNKNOWN_NODE_PREFIX),
    namesIn(kinds.Node.collection),
  ]);
  return {
    isRestoreHeld: false,
    // One that was not read has been named since, by a report that is being stored.
    isAwaited: (node) => !reported.has(node) && (present.has(node) || unknown.has(node) || !names.includes(node)),
    isUnknown: (node) => unknown.has(node) && !present.has(node),
  };
}

/** Renews the leases of nodes that cannot reach all of their volumes' replicas. It writes nothing. */
export function serveVolumeLeases({ server, store }: Api): void {
  const needs: Needs<typeof VolumeLeaseService> = { renewVolumeLeases: access('get', 'persistentvolumes/lease') };
  server.add(VolumeLeaseService, needs, {
    async renewVolumeLeases({ volumes }, call) {
      const caller = nodeNameOf(call.caller);
      if (volumes.length > VOLUMES_MAX) invalid(`a request may name at most ${VOLUMES_MAX} volumes`);
      const first = await readStored(store, volumes);
      const doubts = await readDoubts(store, caller, first);
      // Again, since a node's handshake is stored after the promotion that it reports.
      const stored = doubts.isAwaited ? await readStored(store, volumes) : first;
      const renewals = volumes.map(({ uid, generation }, index) =>
        renewalByControlPlane(stored.volumes[index], { uid, generation, caller }, doubts),
      );
      return { renewals };
    },
  });
}
