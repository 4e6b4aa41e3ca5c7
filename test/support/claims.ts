import { create } from '@bufbuild/protobuf';
import { expect, vi } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { SELECTED_NODE_ANNOTATION } from '../../libs/model/volumes/claims.ts';
import { isMoveOver } from '../../libs/model/volumes/moves.ts';
import type { Cluster } from './cluster.ts';
import { deploymentManifest, readyPods } from './pods.ts';
import { succeed } from './volumes.ts';

export const PATIENTLY = { timeout: 60_000, interval: 100 };

/** Its volume is made at once, on that node. */
export function claimManifest(name: string, node: string, storage = '32Mi', spec: object = {}) {
  return {
    apiVersion: 'v1',
    kind: 'PersistentVolumeClaim',
    metadata: { name, annotations: { [SELECTED_NODE_ANNOTATION]: node } },
    spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage } }, ...spec },
  };
}

/** A Deployment, named after the claim, whose one pod has it at /data. */
export function userManifest(claim: string, container: object) {
  return deploymentManifest(claim, 1, [{ volumeMounts: [{ name: 'data', mountPath: '/data' }], ...container }], {
    volumes: [{ name: 'data', persistentVolumeClaim: { claimName: claim } }],
    terminationGracePeriodSeconds: 20,
  });
}

/** The pod of `userManifest`, once it is ready. */
export async function userOf(cluster: Cluster, claim: string) {
  const [name] = await readyPods(cluster, claim, 1);
  const pod = await cluster.client.get(kinds.Pod, name);
  return { name, node: pod?.spec?.nodeName, restarts: pod?.status?.containerStatuses[0]?.restartCount };
}

/** Runs a script in that pod, in the folder that holds `data`. It must succeed. */
export async function runBeside(cluster: Cluster, claim: string, script: string): Promise<string> {
  return succeed(cluster, 'exec', (await userOf(cluster, claim)).name, '--', 'bash', '-ec', script);
}

export async function storedVolumeOf({ client }: Cluster, claim: string) {
  const name = (await client.get(kinds.PersistentVolumeClaim, claim))?.spec?.volumeName;
  return name ? client.get(kinds.PersistentVolume, name) : undefined;
}

export async function startMove(cluster: Cluster, claim: string, spec: object = {}) {
  const volumeName = (await storedVolumeOf(cluster, claim))?.metadata?.name;
  const name = `${claim}-${(await cluster.client.list(kinds.VolumeMove)).length}`;
  await cluster.client.apply([create(kinds.VolumeMove.schema, { metadata: { name }, spec: { volumeName, ...spec } })]);
  const status = async () => (await cluster.client.get(kinds.VolumeMove, name))?.status;
  const hasEnded = async () => isMoveOver(create(kinds.VolumeMove.schema, { status: await status() }));
  return {
    status,
    hasEnded,
    async ended() {
      await vi.waitFor(async () => expect(await hasEnded(), (await status())?.message).toBe(true), PATIENTLY);
      return status();
    },
  };
}
