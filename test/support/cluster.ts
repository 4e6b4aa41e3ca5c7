import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { get } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import {
  BERTH,
  type Deployment,
  type DeploymentOptions,
  deployEmbedded,
  deploySeparately,
  environmentFor,
} from './deployments.ts';
import { lacks } from './servers.ts';

export { environmentFor };

/** Whether each service has its own process, on real NATS and etcd. The tests in test/spine run both ways. */
export const separate = process.env.TEST_CLUSTER === 'separate';
export const cannotRun = separate && (await lacks('nats', 'etcd'));

export interface Outcome {
  readonly code: number;
  readonly stdout: string;
  readonly stderr: string;
}

export interface ClusterOptions extends Partial<Omit<DeploymentOptions, 'env'>> {
  /** Settings, as BERTH_… variables. */
  readonly env?: Record<string, string>;
}

export interface Cluster extends Deployment {
  readonly home: string;
  /** For running the CLI some other way: `startProcess(process.execPath, [BERTH, …], cluster.env)`. */
  readonly env: NodeJS.ProcessEnv;
  readonly client: BerthClient;
  berth(...args: string[]): Promise<Outcome>;
  /** `berth apply -f -`, which must succeed. */
  apply(manifest: string, ...args: string[]): Promise<Outcome>;
  /** A GET through the router. Fails if there is no answer. */
  fetch(host: string, path?: string): Promise<{ status: number; body: string }>;
}

export function runBerth(
  env: NodeJS.ProcessEnv,
  args: readonly string[],
  input = '',
  program = BERTH,
): Promise<Outcome> {
  return new Promise((resolve) => {
    const child = execFile(
      process.execPath,
      [program, ...args],
      { env, maxBuffer: 2 ** 28 },
      (_error, stdout, stderr) => resolve({ code: child.exitCode ?? -1, stdout, stderr }),
    );
    child.stdin?.on('error', () => {}).end(input);
  });
}

export function fetchThrough(port: number, host: string, path = '/'): Promise<{ status: number; body: string }> {
  return new Promise((resolve, reject) => {
    const target = { host: '127.0.0.1', port, path, headers: { host }, agent: false };
    get(target, (response) => {
      response
        .toArray()
        .then((parts) => resolve({ status: response.statusCode ?? 0, body: Buffer.concat(parts).toString() }), reject);
    }).on('error', reject);
  });
}

/** The built product, in a fresh home on free ports. `close` stops it and its pods, and removes the home. */
export async function startCluster({
  nodes = 1,
  simulatedNodes = 0,
  ...options
}: ClusterOptions = {}): Promise<Cluster> {
  const home = await mkdtemp(join(tmpdir(), 'berth-'));
  const env = environmentFor(home, options.env);
  const deployment = await (separate ? deploySeparately : deployEmbedded)({ ...options, nodes, simulatedNodes, env });
  let client = await connect({ home });

  return {
    ...deployment,
    home,
    env,
    get client() {
      return client;
    },
    berth: (...args) => runBerth(env, args),
    async apply(manifest, ...args) {
      const outcome = await runBerth(env, ['apply', '-f', '-', ...args], manifest);
      if (outcome.code !== 0) throw new Error(`apply failed:\n${outcome.stderr}\n${deployment.output()}`);
      return outcome;
    },
    fetch: (host, path) => fetchThrough(deployment.httpPort(), host, path),
    async restart() {
      await deployment.restart();
      client.close();
      client = await connect({ home });
    },
    async close() {
      client.close();
      await deployment.close();
      await runBerth(env, ['down']);
      if (process.env.TEST_LOG) process.stderr.write(deployment.output());
      await rm(home, { recursive: true, force: true });
    },
  };
}

/** One cluster for all the tests of a file. Call what it returns inside a test. */
export function useCluster(options?: ClusterOptions): () => Cluster {
  let cluster: Cluster | undefined;
  beforeAll(async () => {
    if (!cannotRun) cluster = await startCluster(options);
  });
  afterAll(() => cluster?.close());
  return () => {
    if (cluster === undefined) throw new Error('the cluster has not started');
    return cluster;
  };
}
