import { expect, vi } from 'vitest';
import { isReady } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import type { Cluster } from './cluster.ts';

export const shell = (script: string, more: object = {}) => ({ name: 'main', command: ['sh', '-c', script], ...more });

export function podManifest(name: string, containers: object[], spec: object = {}, labels: object = {}) {
  const quick = { terminationGracePeriodSeconds: 1 };
  return { apiVersion: 'v1', kind: 'Pod', metadata: { name, labels }, spec: { containers, ...quick, ...spec } };
}

/** Its pods are labelled app=NAME. */
export function deploymentManifest(name: string, replicas: number, containers: object[], spec: object = {}) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: podManifest(name, containers, spec).spec };
  const wanted = { replicas, selector: { matchLabels: labels }, template };
  return { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name }, spec: wanted };
}

export function applyAll(cluster: Cluster, ...items: object[]) {
  return cluster.apply(JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
}

/** Resolves to the sorted names of the pods labelled app=APP, once `count` of them are ready. */
export async function readyPods(cluster: Cluster, app: string, count: number): Promise<string[]> {
  async function namesOfAll(): Promise<string[]> {
    const names = (await cluster.client.list(kinds.Pod, { labelSelector: `app=${app}` }))
      .filter(({ status, metadata }) => isReady(status) && !metadata?.deletionTimestamp)
      .map(({ metadata }) => metadata?.name ?? '');
    expect(names).toHaveLength(count);
    return names.sort();
  }
  // Unlike expect.poll, this works in beforeAll too.
  return vi.waitFor(namesOfAll, { timeout: 60_000 });
}
