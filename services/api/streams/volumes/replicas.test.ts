import { expect, test } from 'vitest';
import { ReplicaService } from '../../../../gen/berth/internal/v1/replica_service_pb.ts';
import { VolumeService } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { announceLeader } from '../../../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../../../libs/transport/rpc/server.ts';
import { servicesOnly } from '../../../../libs/transport/service/service.ts';
import { closing } from '../../../../test/support/services.ts';
import { startTenants } from '../../resources/tenancy/tenancy.fixture.ts';

test("a tenant sees only its own claims' copies, and only an administrator fails a volume over", async () => {
  const { context, admin, acme, issueViewer } = await startTenants();
  const controller = closing(createRpcServer(context));
  controller.add(ReplicaService, servicesOnly(context), {
    describeCopies: () => ({ volumes: [{ claim: 'a/data' }, { claim: 'b/data' }, { volume: 'released' }] }),
    beginFailover: () => ({ response: { destination: 'n2' } }),
  });
  const leading = new AbortController();
  closing({ close: () => leading.abort() });
  const address = await controller.listen(context.host, 0);
  announceLeader(context.bus, { role: 'controller', address, term: 1n, signal: leading.signal });

  const viewer = await issueViewer();
  const serviceOf = ({ channel }) => createClient(VolumeService, channel);
  const claimsSeenBy = async (user, namespace = '') =>
    (await serviceOf(user).listCopies({ namespace })).volumes.map(({ claim }) => claim);
  const failOver = (user) => serviceOf(user).failoverVolume({ namespace: 'a', claim: 'data' });
  expect([await claimsSeenBy(viewer), await claimsSeenBy(acme)]).toEqual([['a/data', 'b/data', ''], ['a/data']]);
  expect(await failOver(admin)).toMatchObject({ destination: 'n2' });
  for (const call of [() => claimsSeenBy(acme, 'b'), () => failOver(acme), () => failOver(viewer)]) {
    await expect(call()).rejects.toMatchObject({ code: 'PermissionDenied' });
  }
});
