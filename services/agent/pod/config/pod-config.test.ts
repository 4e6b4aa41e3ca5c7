import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { GetPodConfigResponseSchema } from '../../../../gen/berth/internal/v1/node_pb.ts';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { CALL_TIMEOUT_MS, type Channel } from '../../../../libs/transport/rpc/client.ts';
import { failOver, type Subchannel } from '../../../../libs/transport/rpc/failover.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { createConfigSource } from './pod-config.ts';

function replica(unary: Channel['unary']): Subchannel {
  return { unary, stream: () => expect.unreachable(), close() {}, connect: async () => {}, isConnected: () => true };
}

test("a new pod's start waits only briefly for a frozen replica of api, and then asks another", async () => {
  const config = create(GetPodConfigResponseSchema, { configMaps: [{ data: { a: 'b' } }] });
  let waitedMs = 0;
  const frozen = replica(async (_method, _request, { timeoutMs = CALL_TIMEOUT_MS }) => {
    waitedMs += timeoutMs;
    throw new BerthError('DeadlineExceeded', 'no answer');
  });
  const pod = { metadata: create(ObjectMetaSchema), spec: create(PodSpecSchema), isStatic: false };
  const fetchConfig = createConfigSource(failOver([frozen, replica(async () => config)]), pod, await temporaryFolder());
  expect(await fetchConfig()).toEqual(config);
  expect(waitedMs).toBeLessThanOrEqual(2_000);
});
