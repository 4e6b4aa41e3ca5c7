import { expect, vi } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import type { Cluster } from './cluster.ts';
import { shell } from './pods.ts';

export const QUICK_VOLUMES = {
  BERTH_HEARTBEAT: '200ms',
  BERTH_VOLUME_RETRY: '100ms',
  BERTH_VOLUME_REFRESH: '300ms',
  BERTH_STOP_DELAY: '0',
};

/** Appends numbered records to its volume. Once one is on disk it is acknowledged, in a file outside the volume. */
export const recordWriter = (acknowledgements: string) =>
  shell(
    `trap exit TERM; n=$(cat data/records 2>/dev/null | wc -l)
     while :; do n=$((n+1)); echo $n >> data/records && sync data/records && echo "$n $NODE" >> ${acknowledgements}.$HOSTNAME; sleep 0.02; done`,
    { env: [{ name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }] },
  );

export const idle = shell('trap exit TERM; while :; do sleep 1 & wait; done');

/** Each replica has the claim data-NAME-N at /data. */
export function setManifest(name: string, container: object, { replicas = 1, spec = {}, claim = {} } = {}) {
  const labels = { app: name };
  const containers = [{ volumeMounts: [{ name: 'data', mountPath: '/data' }], ...container }];
  const wanted = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '32Mi' } }, ...claim };
  return {
    apiVersion: 'apps/v1',
    kind: 'StatefulSet',
    metadata: { name },
    spec: {
      replicas,
      serviceName: name,
      podManagementPolicy: 'Parallel',
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers, terminationGracePeriodSeconds: 5, ...spec } },
      volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: wanted }],
    },
  };
}

/** Once it is Ready. */
export function volumeOf(cluster: Cluster, claim: string) {
  return vi.waitFor(
    async () => {
      const name = (await cluster.client.get(kinds.PersistentVolumeClaim, claim))?.spec?.volumeName;
      const volume = name ? await cluster.client.get(kinds.PersistentVolume, name) : undefined;
      if (!name || !volume?.spec?.allocation || !volume.status?.data) throw new Error(`${claim} has no volume`);
      expect(volume.status.data).toMatchObject({ state: 'Ready' });
      return { ...volume.spec, ...volume.spec.allocation, ...volume.status.data, name };
    },
    { timeout: 60_000 },
  );
}

/** Runs a command that must succeed, and resolves to its output. */
export async function succeed(cluster: Cluster, ...args: string[]): Promise<string> {
  const outcome = await cluster.berth(...args);
  if (outcome.code !== 0) throw new Error(`berth ${args.join(' ')}:\n${outcome.stderr}\n${cluster.output()}`);
  return outcome.stdout;
}

export async function refusalOf(cluster: Cluster, ...args: string[]): Promise<string> {
  const { code, stderr } = await cluster.berth(...args);
  expect(code, stderr).toBe(1);
  return stderr;
}
