import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { VolumeService } from '../../../gen/berth/v1/volume_service_pb.ts';
import { WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { drainNode } from '../../../libs/model/nodes/drain-client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { PATIENTLY } from '../../support/claims.ts';
import { useCluster } from '../../support/cluster.ts';
import { applyAll, readyPods } from '../../support/pods.ts';
import { QUICK_VOLUMES, recordWriter, setManifest, succeed, volumeOf } from '../../support/volumes.ts';

const CLAIM = 'data-db-0';
const BALLAST_BYTES = 16_000_000;
/** The blocks of the journal that one synced record takes. */
const RECORD_BYTES = 16_384;

const cluster = useCluster({ nodes: 3, env: QUICK_VOLUMES });
const berth = (...args: string[]) => succeed(cluster(), ...args);
const volume = () => volumeOf(cluster(), CLAIM);
const linesOf = (path: string) => readFileSync(path, 'utf8').split('\n').slice(0, -1);
const acknowledged = () => linesOf(join(cluster().home, 'acknowledged.db-0'));
const entries = async () => (await volume()).copies.map(({ role }) => role).sort();

/** The node of the one replica, once that is Current and nothing else is charged. */
async function settledReplica(): Promise<string> {
  const listed = async () => (await createClient(VolumeService, cluster().client.channel).listCopies({})).volumes[0];
  await expect
    .poll(listed, PATIENTLY)
    .toMatchObject({ claim: `default/${CLAIM}`, wanted: 2, replicas: [{ state: 'Current' }] });
  await expect.poll(entries, PATIENTLY).toEqual(['Clone', 'Clone', 'Replica']);
  return (await listed()).replicas[0].node;
}

/** The nodes that have a file or folder named after the volume. */
function nodesWithFiles(uid: string): string[] {
  const agents = join(cluster().home, 'agent');
  const found = execFileSync('find', [agents, '-ignore_readdir_race', '-name', `*${uid}*`, '-printf', '%P\\n'], {
    encoding: 'utf8',
  });
  return [
    ...new Set(
      found
        .split('\n')
        .filter(Boolean)
        .map((path) => path.split('/')[0]),
    ),
  ].sort();
}

async function drain(node: string): Promise<void> {
  const workloads = createClient(WorkloadService, cluster().client.channel);
  expect(await drainNode(workloads, { node, signal: AbortSignal.timeout(60_000) })).toEqual([]);
}

let uid: string;

beforeAll(async () => {
  const writer = recordWriter(join(cluster().home, 'acknowledged'));
  const ballast = `[ -e data/ballast ] || head -c ${BALLAST_BYTES} /dev/urandom > data/ballast; sync data/ballast`;
  const container = { ...writer, command: ['sh', '-c', `${ballast}; ${writer.command[2]}`] };
  const storageClass = {
    apiVersion: 'storage.k8s.io/v1',
    kind: 'StorageClass',
    metadata: { name: 'quick' },
    provisioner: 'berth/local',
    parameters: { copyInterval: '500ms' },
    reclaimPolicy: 'Delete',
    allowVolumeExpansion: true,
  };
  await applyAll(cluster(), storageClass, setManifest('db', container, { claim: { storageClassName: 'quick' } }));
  await readyPods(cluster(), 'db', 1);
  uid = (await cluster().client.get(kinds.PersistentVolume, (await volume()).name)).metadata.uid;
});

test('a volume in use gains a replica, loses it without a trace, and gains another', async () => {
  const { node } = await volume();
  await berth('volume', 'copies', CLAIM, '2');
  const replica = await settledReplica();
  await expect.poll(() => nodesWithFiles(uid), PATIENTLY).toEqual([node, replica].sort());
  await berth('volume', 'copies', CLAIM, '1');
  await expect.poll(entries, PATIENTLY).toEqual([]);
  await expect.poll(() => nodesWithFiles(uid), PATIENTLY).toEqual([node]);
  await berth('volume', 'copies', CLAIM, '2');
  await settledReplica();
});

test('a drain goes by the replica, sends almost nothing, loses no record and leaves no copy behind', async () => {
  const [{ node }, replica] = [await volume(), await settledReplica()];
  const plan = await berth('node', 'drain', node, '--plan');
  const before = acknowledged().length;
  await drain(node);

  const [move] = await cluster().client.list(kinds.VolumeMove);
  expect(move.status).toMatchObject({ phase: 'Succeeded', destination: replica });
  // What the pod writes during the move is sent too, however long that takes.
  const written = acknowledged().filter((line, index) => index >= before && line.includes(node)).length * RECORD_BYTES;
  expect(Number(move.status.sentBytes)).toBeLessThan(Math.min(BALLAST_BYTES, BALLAST_BYTES / 4 + written));
  const third = await settledReplica();
  await expect.poll(() => nodesWithFiles(uid), PATIENTLY).toEqual([replica, third].sort());
  expect(plan).toMatch(new RegExp(`a replica is there +${replica} .*\\n.* a new replica +${third} `));

  await expect.poll(() => acknowledged().at(-1), PATIENTLY).toContain(replica);
  const numbers = acknowledged().map((line) => Number.parseInt(line, 10));
  const records = linesOf(join((await volume()).path, 'records')).map(Number);
  expect(records).toEqual(records.map((_, index) => index + 1));
  // A record that was lost would have had its number given out again.
  expect(numbers).toEqual([...new Set(numbers)].filter((number) => number <= records.length));

  // With the first node still cordoned, the new replica has nowhere to go.
  const workloads = createClient(WorkloadService, cluster().client.channel);
  const waitsFor = async () => (await workloads.drain({ node: third, cordon: true })).remaining[0]?.message;
  await expect.poll(waitsFor, PATIENTLY).toMatch(/is being drained, and its replica cannot be replaced/);
  await berth('node', 'uncordon', node);
  await drain(third);
  expect([await settledReplica(), (await volume()).node]).toEqual([node, replica]);
});

test('every copy grows, and deleting the claim leaves no file', async () => {
  // Without CAP_SYS_RESOURCE the command fails, and the file system grows when the pod next starts.
  await cluster().berth('volume', 'grow', CLAIM, '48Mi');
  await cluster().client.delete(kinds.Pod, 'db-0');
  await expect.poll(async () => (await volume()).bytes, PATIENTLY).toBe(48n << 20n);
  const { name, allocation, copies } = await volume();
  expect([{ allocation }, ...copies].map((each) => each.allocation.bytes)).toEqual(Array(4).fill(48n << 20n));
  await settledReplica();

  await cluster().client.delete(kinds.StatefulSet, 'db');
  await cluster().client.delete(kinds.PersistentVolumeClaim, CLAIM);
  await expect.poll(() => cluster().client.get(kinds.PersistentVolume, name), PATIENTLY).toBeUndefined();
  await expect.poll(() => nodesWithFiles(uid), PATIENTLY).toEqual([]);
});
