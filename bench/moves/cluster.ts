import { execFileSync } from 'node:child_process';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { BERTH, type Deployment, deploySeparately } from '../../test/support/deployments.ts';
import type { Rig } from '../rig.ts';

export interface MoveCluster {
  readonly deployment: Deployment;
  readonly client: BerthClient;
  berth(...args: string[]): void;
  /** A StatefulSet of one pod, which has the claim `data-NAME-0` at /data. Returns once it is ready. */
  startSet(name: string, claimBytes: number, container: object): void;
}

/** Two nodes, with each service in its own process. */
export async function startCluster(
  { home, env, teardown }: Rig,
  settings: NodeJS.ProcessEnv = {},
): Promise<MoveCluster> {
  const deployment = teardown.add(
    await deploySeparately({ nodes: 2, simulatedNodes: 0, env: { ...env, ...settings } }),
  );
  const client = await connect({ home });
  teardown.add({ close: async () => client.close() });
  const run = (args: string[], input = ''): void =>
    void execFileSync(process.execPath, [BERTH, ...args], { env, input, stdio: 'pipe' });
  return {
    deployment,
    client,
    berth: (...args) => run(args),
    startSet(name, claimBytes, container) {
      const containers = [{ name, volumeMounts: [{ name: 'data', mountPath: '/data' }], ...container }];
      const spec = {
        serviceName: name,
        selector: { matchLabels: { app: name } },
        template: { metadata: { labels: { app: name } }, spec: { containers } },
        volumeClaimTemplates: [
          { metadata: { name: 'data' }, spec: { resources: { requests: { storage: `${claimBytes}` } } } },
        ],
      };
      const set = { apiVersion: 'apps/v1', kind: 'StatefulSet', metadata: { name }, spec };
      run(['apply', '-f', '-', '--wait'], JSON.stringify(set));
    },
  };
}
