import { expect, test } from 'vitest';
import { ProofService } from '../../../gen/berth/internal/v1/proof_pb.ts';
import { ResourceService } from '../../../gen/berth/v1/resource_service_pb.ts';
import { connect } from '../../../libs/client/berth/client.ts';
import { findCluster } from '../../../libs/client/berth/find-cluster.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { createRpcServer } from '../../../libs/transport/rpc/server.ts';
import { createKeys } from '../../../libs/transport/trust/keys.ts';
import { createOptionalTls } from '../../../libs/transport/trust/optional-tls.ts';
import { closing, temporaryFolder } from '../../../test/support/services.ts';
import { startApi } from '../api.fixture.ts';

test("a server with a CA of its own gets no token by passing on the cluster's proof", async () => {
  const { context, api } = await startApi();
  const { token, ca } = await findCluster({ home: context.home });
  const real = createClient(ProofService, closing(createChannel({ address: api.address, token: '', ca })));
  const optionalTls = closing(createOptionalTls({ ...context, keys: await createKeys() }));
  const other = closing(createRpcServer(context, { isPublic: true, optionalTls }));
  const tokens: string[] = [];
  other.add(ProofService, (sent) => tokens.push(sent), { prove: (request) => real.prove(request) });
  other.add(ResourceService, (sent) => tokens.push(sent), {});

  const home = await temporaryFolder();
  const listAt = async (address: string) => closing(await connect({ home, address, token })).list(kinds.Namespace);
  await expect(listAt(await other.listen('127.0.0.1', 0))).rejects.toThrow('is not its cluster');
  expect(tokens).toEqual(['']);
  expect(await listAt(api.address)).toHaveLength(1);
});
