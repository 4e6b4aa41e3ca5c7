import { create } from '@bufbuild/protobuf';
import { TokenService } from '../../../../gen/berth/v1/token_service_pb.ts';
import { connect } from '../../../../libs/client/berth/client.ts';
import { type AnyObject, type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { closing } from '../../../../test/support/services.ts';
import { startApi } from '../../api.fixture.ts';

/** `key` is "name" or "namespace/name". */
export function object(kind: Kind, key: string, spec?: object, metadata: object = {}): AnyObject {
  const [name, namespace] = key.split('/').reverse();
  return create(kind.schema, { metadata: { name, namespace, ...metadata }, spec });
}

export const podSpec = (container: object = {}, rest: object = {}) => ({
  containers: [{ name: 'main', command: ['true'], ...container }],
  ...rest,
});

export function deployment(key: string, replicas = 1, spec: object = podSpec()): AnyObject {
  const labels = { app: 'web' };
  const template = { metadata: { labels }, spec };
  return object(kinds.Deployment, key, { replicas, selector: { matchLabels: labels }, template });
}

export const SIZE = { limits: { cpu: '100m', memory: '64Mi' } };

/** The real api with a default plan, and the namespaces "a" of tenant acme and "b" of tenant bolt. */
export async function startTenants(plan: object = {}) {
  const started = await startApi();
  const { client: admin, api } = started;
  const tokens = createClient(TokenService, admin.channel);
  await admin.apply([
    object(kinds.Plan, 'small', { default: true, resources: SIZE, ...plan }),
    object(kinds.Namespace, 'a', { owner: 'acme' }),
    object(kinds.Namespace, 'b', { owner: 'bolt' }),
  ]);

  async function connectWith(access: object, lifetimeSeconds = 0) {
    const { token, info } = await tokens.createToken({ subject: 'someone', access, lifetimeSeconds });
    return { ...closing(await connect({ address: api.address, token })), token, id: info?.id };
  }

  const issue = (scope: object, lifetimeSeconds = 0) => connectWith({ case: 'scope', value: scope }, lifetimeSeconds);
  const issueViewer = () => connectWith({ case: 'viewer', value: true });
  return { ...started, admin, tokens, issue, issueViewer, acme: await issue({ tenant: 'acme' }) };
}
