import { create } from '@bufbuild/protobuf';
import { ReplicaService } from '../../../../gen/berth/internal/v1/replica_service_pb.ts';
import type { VolumeService } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import type { Handlers } from '../../../../libs/transport/rpc/server.ts';
import type { Caller } from '../../auth/credentials.ts';
import { visibilityFor } from '../../auth/tenant-access.ts';
import type { Api } from '../../context.ts';

type ReplicaHandlers = Pick<Handlers<typeof VolumeService, Caller>, 'listCopies' | 'failoverVolume'>;

/** Forwards to the controller's leader, which has the nodes' reports. */
export function replicaHandlers(api: Api): ReplicaHandlers {
  const controller = createClient(ReplicaService, api.channelTo('controller'));
  return {
    async listCopies({ namespace }, { caller, signal }) {
      const { volumes } = await controller.describeCopies({ namespace }, { signal });
      const isVisible = await visibilityFor(api, caller, kinds.PersistentVolumeClaim);
      // A released volume has no claim, so no tenant sees it.
      return {
        volumes: volumes.filter(({ claim }) => isVisible(claim, () => create(kinds.PersistentVolumeClaim.schema))),
      };
    },
    failoverVolume: async (request, { signal }) =>
      (await controller.beginFailover({ request }, { signal })).response ?? {},
  };
}
