import { expect, test } from 'vitest';
import { ResourceService } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { kinds, wrap } from '../../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { object, startTenants } from './tenancy.fixture.ts';

const policy = (key, spec = {}) => object(kinds.NetworkPolicy, key, spec);
const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const fromTeams = (count) => ({
  ingress: [{ from: many(count, (team) => ({ namespaceSelector: { matchLabels: { team: `t${team}` } } })) }],
});

test("a tenant writes policies in its own namespace, within limits that administrators' namespaces do not have", async () => {
  const { admin, acme } = await startTenants();
  const resources = [wrap(policy('a/wide', fromTeams(10)))];
  const { problems } = await createClient(ResourceService, acme.channel).apply({ resources });
  expect(problems).toMatchObject([{ warning: true, message: expect.stringContaining('it selects will wait') }]);
  await expect(acme.apply([policy('b/other')])).rejects.toMatchObject({ code: 'PermissionDenied' });
  await expect(acme.apply([policy('a/wider', fromTeams(11))])).rejects.toThrow('11 sets of pods from other namespaces');
  await admin.apply([policy('default/wider', fromTeams(11))]);

  await acme.apply(many(48, (index) => policy(`a/p${index}`, fromTeams(1))));
  const racers = await Promise.allSettled(many(4, (index) => acme.create(policy(`a/last${index}`))));
  expect(racers.flatMap(({ reason }) => reason?.message ?? [])).toEqual(
    Array(3).fill(expect.stringContaining("51 policies; a tenant's limit is 50")),
  );
});
