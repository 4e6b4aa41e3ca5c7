import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { type Cluster, startCluster } from '../../support/cluster.ts';
import { berth, manifests, outputIn, pod, statusOf } from './cluster.fixture.ts';
import { type Engine, startEngine } from './engine.ts';
import { notIsolated } from './isolation.ts';
import { expectPodFieldsHonoured } from './pod-fields.ts';

const image = 'localhost/busybox:1';
const metadata = { labels: { app: 'db' } };
const serveName = ['sh', '-c', 'hostname > /tmp/index.html; httpd -p $(POD_IP):2380 -h /tmp; exec httpd -f -h /tmp'];
const database = [
  {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name: 'db' },
    spec: { clusterIP: 'None', selector: metadata.labels, ports: [{ port: 80 }] },
  },
  {
    apiVersion: 'apps/v1',
    kind: 'StatefulSet',
    metadata: { name: 'db' },
    spec: {
      serviceName: 'db',
      replicas: 2,
      selector: { matchLabels: metadata.labels },
      template: {
        metadata,
        spec: pod(
          'db',
          {
            image,
            command: serveName,
            env: [{ name: 'POD_IP', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }],
            ports: [{ containerPort: 80 }, { containerPort: 2380 }],
            readinessProbe: { httpGet: { port: 80 } },
          },
          {
            hostAliases: [{ ip: '192.0.2.7', hostnames: ['legacy'] }],
            dnsPolicy: 'None',
            dnsConfig: { nameservers: ['127.0.0.1'], searches: ['example.test'] },
          },
        ).spec,
      },
    },
  },
];

describe.skipIf(notIsolated)('berth up with an engine', () => {
  let engine: Engine;
  let cluster: Cluster;
  beforeAll(async () => {
    engine = await startEngine();
    await engine.makeImage(image);
    cluster = await startCluster({ env: { BERTH_CONTAINER_ENGINE: engine.socket } });
    await cluster.apply(manifests(...database), '--wait');
  });
  afterAll(async () => {
    await cluster?.close();
    await engine?.close();
  });

  const get = async (from: string, address: string) =>
    (await cluster.berth('exec', from, '--', 'wget', '-qO-', `http://${address}`)).stdout.trim();
  const isReady = async (name: string) => (await statusOf(cluster, name)).containerStatuses[0].ready;
  const logsOf = (name: string) => text(cluster.client.logs(name));

  test("a StatefulSet's pods find each other by name, on their own ports", async () => {
    await expect.poll(() => get('db-0', 'db-1.db')).toBe('db-1');
    expect(await get('db-1', 'db-0.db.default.svc.cluster.local:2380')).toBe('db-0');
    expect(await get('db-1', 'db-1.db')).toBe('db-1');
    expect((await cluster.fetch('db.localhost')).body).toMatch(/^db-[01]\n$/);
  });

  test('on host ports, a pod has an address that it can bind, its hostAliases and its dnsConfig', async () => {
    const { podIp, hostIp, onPodNetwork } = await statusOf(cluster, 'db-0');
    expect([podIp === hostIp, onPodNetwork]).toEqual([false, false]);
    const seen = await outputIn(cluster, 'db-0', 'echo "POD_IP=$POD_IP."; ip address; cat /etc/hosts /etc/resolv.conf');
    for (const part of [
      `POD_IP=${podIp}.`,
      `inet ${podIp}/`,
      '192.0.2.7\tlegacy',
      'nameserver 127.0.0.1',
      'search example.test',
    ])
      expect(seen).toContain(part);
  });

  test('probes gate readiness and restart a container, which keeps its volume', async () => {
    const volumeMounts = [{ name: 'shared', mountPath: '/shared' }];
    const main = {
      image,
      command: ['sh', '-c', 'cat /shared/*; echo again > /shared/more; touch /tmp/alive; sleep 600'],
      volumeMounts,
      readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
      livenessProbe: {
        exec: { command: ['cat', '/tmp/alive'] },
        periodSeconds: 2,
        timeoutSeconds: 20,
        failureThreshold: 1,
        initialDelaySeconds: 2,
      },
    };
    const prepare = { name: 'prepare', image, command: ['sh', '-c', 'echo prepared > /shared/first'], volumeMounts };
    const rest = { initContainers: [prepare], volumes: [{ name: 'shared', emptyDir: {} }] };
    await cluster.apply(manifests(pod('probed', main, rest)));
    await expect.poll(() => logsOf('probed')).toBe('prepared\n');
    expect(await isReady('probed')).toBe(false);
    await berth(cluster, 'exec', 'probed', '--', 'httpd', '-p', '8080');
    await expect.poll(() => isReady('probed')).toBe(true);
    // The probe may kill the container before this has ended, so its exit code says nothing.
    await cluster.berth('exec', 'probed', '--', 'rm', '/tmp/alive');
    await expect.poll(() => logsOf('probed')).toBe('prepared\nagain\n');
    await berth(cluster, 'delete', 'pod', 'probed');
    await expect.poll(() => engine.cli('ps', '--all', '--quiet', '--filter', 'label=berth.pod.name=probed')).toBe('');
  });

  test('after kill -9, the next up adopts the containers, and down stops them', async () => {
    async function running() {
      const ids = await engine.cli('ps', '--quiet', '--filter', 'label=berth.pod.namespace');
      return ids && engine.cli('inspect', '--format', '{{.Id}} {{.State.Pid}}', ...ids.split('\n').sort());
    }
    const before = await running();
    expect(before.split('\n')).toHaveLength(4);
    await cluster.kill('SIGKILL');
    await cluster.restart();
    await expect.poll(() => get('db-0', 'db-1.db')).toBe('db-1');
    expect(await running()).toBe(before);
    await cluster.kill('SIGKILL');
    await berth(cluster, 'down');
    expect(await running()).toBe('');
    await cluster.restart();
    await expect.poll(() => get('db-0', 'db-1.db')).toBe('db-1');
  });

  test.each([
    ['missing', { command: ['no-such-program'] }, 'Never', 0, 'no-such-program'],
    ['retried', { command: ['no-such-program'] }, 'OnFailure', 1, 'no-such-program'],
    ['cramped', { command: ['true'], resources: { limits: { memory: '1Ki' } } }, 'Never', 0, ''],
    ['misnamed', { image: 'Not/An:Image' }, 'Never', 0, "not an image's name"],
  ])('the Job %s, whose container cannot start, fails and says why', async (name, more, restartPolicy, limit, why) => {
    const template = { spec: { restartPolicy, containers: [{ name: 'main', image, ...more }] } };
    const job = { apiVersion: 'batch/v1', kind: 'Job', metadata: { name }, spec: { backoffLimit: limit, template } };
    await expect(cluster.apply(manifests(job), '--wait')).rejects.toThrow('backoffLimit');
    const terminated = { exitCode: 128, reason: 'StartError', message: expect.stringContaining(why) };
    await expect
      .poll(() => cluster.client.list(kinds.Pod, { labelSelector: `job-name=${name}` }))
      .toMatchObject([{ status: { phase: 'Failed', containerStatuses: [{ state: { terminated } }] } }]);
  });

  test('the pod fields that charts use are honoured', () => expectPodFieldsHonoured(cluster, image));
});
