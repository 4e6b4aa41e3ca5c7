import { expect } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { startExec } from '../../../services/agent/access/access.fixture.ts';
import type { Cluster } from '../../support/cluster.ts';

/** A command's standard output. It must succeed. */
export async function berth(cluster: Pick<Cluster, 'berth'>, ...args: string[]): Promise<string> {
  const { code, stdout, stderr } = await cluster.berth(...args);
  expect(code, stderr).toBe(0);
  return stdout;
}

export async function statusOf({ client }: Cluster, name: string) {
  return (await client.get(kinds.Pod, name))?.status;
}

/** A script's output in a pod, both streams together. It needs no process of the CLI's. */
export async function outputIn({ client }: Cluster, pod: string, script: string, where = {}): Promise<string> {
  const { stdout, stderr } = await startExec(client, pod, ['sh', '-c', script], where).done;
  return (stdout + stderr).trim();
}

export function manifests(...objects: object[]): string {
  return objects.map((object) => JSON.stringify(object)).join('\n---\n');
}

/** A pod with the label app=`name`. */
export function pod(name: string, container: object, spec = {}) {
  const containers = [{ name: 'main', ...container }];
  const metadata = { name, labels: { app: name } };
  return { apiVersion: 'v1', kind: 'Pod', metadata, spec: { terminationGracePeriodSeconds: 0, containers, ...spec } };
}
