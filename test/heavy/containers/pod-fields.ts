import { mkdir, mkdtemp, readlink, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { Cluster } from '../../support/cluster.ts';
import { berth, manifests, outputIn, pod, statusOf } from './cluster.fixture.ts';
import { PRODUCT } from './engine.ts';
import { run } from './isolation.ts';

/** Docker cannot start a privileged container where its daemon lacks a capability, as it may inside another container. */
const MOUNTS_FROM_POD = PRODUCT === 'podman';
const mountIn = (folder: string) => `mount -t tmpfs none ${folder}/inner && echo propagated >${folder}/inner/file`;
const sysctls = (values: Record<string, string>) => Object.entries(values).map(([name, value]) => ({ name, value }));

/** Its main container runs as no root, and fails its liveness probe once /tmp/stop exists. */
function sharingPod(image: string, folder: string) {
  const main = {
    image,
    command: ['sh', '-c', 'trap "echo got USR1 >/dev/termination-log; exit" USR1; while :; do sleep 0.1; done'],
    env: [{ name: 'POD', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } }],
    volumeMounts: [
      { name: 'node', mountPath: '/node', mountPropagation: 'HostToContainer' },
      { name: 'node', mountPath: '/own', subPathExpr: 'of/$(POD)' },
    ],
    securityContext: { runAsUser: 1234, appArmorProfile: { type: 'Unconfined' } },
    lifecycle: { stopSignal: 'SIGUSR1' },
    livenessProbe: {
      exec: { command: ['test', '!', '-e', '/tmp/stop'] },
      periodSeconds: 1,
      timeoutSeconds: 60,
      failureThreshold: 1,
      terminationGracePeriodSeconds: 60,
    },
  };
  // 1024 is the kernel's default, which Berth otherwise lowers.
  const values = { 'net.ipv4.ip_unprivileged_port_start': '1024', 'net/core/somaxconn': '77', 'kernel.msgmax': '999' };
  return pod('sharing', main, {
    shareProcessNamespace: true,
    securityContext: { sysctls: sysctls(values) },
    volumes: [{ name: 'node', hostPath: { path: folder } }],
  });
}

function nodePod(image: string, folder: string) {
  const main = {
    image,
    command: ['sleep', '600'],
    volumeMounts: [{ name: 'node', mountPath: '/node', mountPropagation: MOUNTS_FROM_POD ? 'Bidirectional' : 'None' }],
    securityContext: { privileged: MOUNTS_FROM_POD },
  };
  return pod('on-node', main, {
    hostPID: true,
    hostIPC: true,
    volumes: [{ name: 'node', hostPath: { path: folder } }],
  });
}

/** Checks the fields that an engine must honour. It borrows the cluster of a test in each network mode. */
export async function expectPodFieldsHonoured(cluster: Cluster, image: string): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-fields-'));
  await run(['mount', '-t', 'tmpfs', '--make-shared', 'none', folder]);
  onTestFinished(() => run(['umount', '--lazy', folder]).then(() => rm(folder, { recursive: true })));
  await mkdir(join(folder, 'inner'));
  await cluster.apply(manifests(sharingPod(image, folder), nodePod(image, folder)), '--wait');

  const namespaces = await Promise.all(['pid', 'ipc'].map((name) => readlink(`/proc/self/ns/${name}`)));
  const script = 'readlink /proc/self/ns/pid; readlink /proc/self/ns/ipc; touch /node/of/sharing/mine';
  expect(await outputIn(cluster, 'on-node', script)).toBe(namespaces.join('\n'));
  await (MOUNTS_FROM_POD ? outputIn(cluster, 'on-node', mountIn('/node')) : run(['sh', '-c', mountIn(folder)]));
  // The orphan would stay in /proc as a zombie if the sandbox did not reap it.
  const inside = `cat /proc/1/comm; ls /own; cd /proc/sys
    cat net/ipv4/ip_unprivileged_port_start net/core/somaxconn kernel/msgmax
    orphan=$(sleep 0.1 & echo $!); while [ -e /proc/$orphan ]; do sleep 0.05; done
    until cat /node/inner/file 2>/dev/null; do sleep 0.05; done`;
  expect((await outputIn(cluster, 'sharing', inside)).split('\n')).toEqual([
    'pause',
    'mine',
    '1024',
    '77',
    '999',
    'propagated',
  ]);

  await outputIn(cluster, 'sharing', 'touch /tmp/stop');
  const message = async () => (await statusOf(cluster, 'sharing')).containerStatuses[0].lastState?.terminated?.message;
  await expect.poll(message).toMatch(/: got USR1$/);
  expect(await berth(cluster, 'describe', 'pod', 'sharing')).toContain('got USR1');
  for (const name of ['sharing', 'on-node']) await cluster.client.delete(kinds.Pod, name);
}
