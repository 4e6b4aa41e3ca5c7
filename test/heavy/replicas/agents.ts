// Agents' disks in this process, on real pools and real links. The test plays the control plane.
import { randomBytes, randomUUID } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, onTestFinished, vi } from 'vitest';
import { StepAnswerSchema } from '../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { ReplicationReportSchema } from '../../../gen/berth/internal/v1/replication_pb.ts';
import { VolumeSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { type DataState, PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { codeOfFailure } from '../../../libs/basics/errors/failure.ts';
import { resolveSettings } from '../../../libs/basics/process/settings.ts';
import { newMetadata } from '../../../libs/model/resources/metadata.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { createCommandRegistry } from '../../../services/agent/commands/registry.ts';
import { releaseCopies } from '../../../services/agent/disks/copies/copies.ts';
import { type Disks, openDisks } from '../../../services/agent/disks/disks.ts';
import { addDiskHandlers } from '../../../services/agent/disks/moves/steps.ts';
import { type DiskSettings, diskSettings } from '../../../services/agent/disks/settings.ts';
import { PeerLink } from '../../../services/agent/disks/transfer/network/link.ts';
import { MIB, run } from '../../support/loop-disk.ts';
import { dropMountsUnder } from '../../support/power-cut.ts';
import { testLog } from '../../support/services.ts';

export const PATIENCE = { timeout: 60_000, interval: 20 };

/** A PersistentVolume, in short. Change it, and then call `publish`. */
export interface TestVolume {
  readonly uid: string;
  primary: string;
  generation: number;
  bytes: number;
  /** The ids of its replicas and its discarded copies, by node. */
  replicas: Record<string, string>;
  discarded: Record<string, string>;
  group: string;
  intervalMs: number;
  block?: boolean;
  fence?: { id: string; node: string };
  divergedFrom?: { volume: { uid: string }; generation: number };
  isWiping?: boolean;
}

/** Writes a file of random bytes, without syncing it. */
export const put = (folder: string, name: string, bytes: number): Buffer => {
  const content = randomBytes(bytes);
  writeFileSync(join(folder, name), content);
  return content;
};
export const holds = (folder: string, name: string, content: Buffer) =>
  readFileSync(join(folder, name)).equals(content);

export function promote(volume: TestVolume, node: string): void {
  Object.assign(volume, { primary: node, generation: volume.generation + 1, fence: undefined });
  delete volume.replicas[node];
}

function objectOf({ uid, primary, generation, bytes, replicas, discarded, ...rest }: TestVolume) {
  const on = (node: string) => ({ node, type: 'Directory', pool: 'default', bytes: BigInt(bytes) });
  const holders = Object.keys(replicas).length > 0 ? [primary, ...Object.keys(replicas)] : [];
  const copies = [
    ...Object.entries(replicas).map(([node, id]) => ({ role: 'Replica', id, allocation: on(node) })),
    ...Object.entries(discarded).map(([node, id]) => ({ role: 'Discarded', id, allocation: on(node) })),
    ...holders.map((node) => ({ role: 'Clone', allocation: on(node) })),
  ];
  const { group, fence, divergedFrom, intervalMs: intervalMilliseconds } = rest;
  const replication = { copies: holders.length, failover: 'Manual', intervalMilliseconds, group, fence };
  return create(PersistentVolumeSchema, {
    metadata: { name: uid, uid, resourceVersion: randomUUID() },
    spec: {
      allocation: on(primary),
      dataGeneration: generation,
      claimRef: { namespace: 'default', name: uid },
      volumeMode: rest.block ? 'Block' : '',
      copies,
      ...(divergedFrom ? { divergedFrom } : { replication }),
    },
    status: { phase: rest.isWiping ? 'Wiping' : 'Bound', provisioned: generation > 1 },
  });
}

/** Counts the bytes of blocks that any agent sends, and calls `onBlocks` before each frame of them. */
function watchLinks() {
  const traffic = { sentBytes: 0, onBlocks: undefined as (() => unknown) | undefined };
  const { send } = PeerLink.prototype;
  PeerLink.prototype.send = async function (event, bytes) {
    if (event?.case === 'blocks') await traffic.onBlocks?.();
    traffic.sentBytes += bytes?.length ?? 0;
    return send.call(this, event, bytes);
  };
  onTestFinished(() => {
    PeerLink.prototype.send = send;
  });
  return traffic;
}

export type Agents = Awaited<ReturnType<typeof startAgents>>;

/** They last for the current test. `settingsOf` is asked at each start. */
export async function startAgents(names: string[], settingsOf: (node: string) => Partial<DiskSettings> = () => ({})) {
  const top = mkdtempSync(join(tmpdir(), 'berth-replicas-'));
  const api = createChannel({ address: '127.0.0.1:0', token: '' });
  // Closed, so that a call fails before it connects.
  api.close();
  const volumes: TestVolume[] = [];
  const running = new Map<string, { disks: Disks; registry: ReturnType<typeof createCommandRegistry> }>();
  const [endpoints, states, pods] = [{}, new Map<string, DataState | undefined>(), new Set<string>()];
  const saved = new Map<string, Parameters<Disks['follow']>[0]>();
  const disksOf = (node: string): Disks => running.get(node)?.disks ?? expect.unreachable(`${node} is not running`);
  const folderOf = (node: string): string => join(top, node);

  async function start(node: string): Promise<void> {
    mkdirSync(folderOf(node), { recursive: true });
    const disks = await openDisks({
      name: node,
      address: '127.0.0.1',
      folder: folderOf(node),
      api,
      log: testLog.child({ node }),
      settings: { ...resolveSettings(diskSettings), volumeRefresh: 60_000, ...settingsOf(node) },
      report: (_kind, { uid, data }) => states.set(`${node} ${uid}`, data),
      mayRun: (pod) => pods.has(pod),
      restartContainers() {},
      pods: { runsOf: () => [], killRuns() {}, hasEngine: () => false },
    });
    const registry = createCommandRegistry();
    addDiskHandlers(registry, disks);
    running.set(node, { disks, registry });
    endpoints[node] = disks.context.peers.endpoint;
    const snapshot = saved.get(node);
    if (snapshot) disks.follow(snapshot);
  }

  async function stop(node: string): Promise<void> {
    await running.get(node)?.disks.close();
    running.delete(node);
  }

  /** To every running node, unless some are named. */
  function publish(...nodes: string[]): void {
    for (const node of nodes.length > 0 ? nodes : running.keys()) {
      const here = volumes.filter((each) => each.primary === node || each.replicas[node] || each.discarded[node]);
      const snapshot = { volumes: here.map(objectOf), volumeSnapshots: [], peers: endpoints };
      saved.set(node, snapshot);
      running.get(node)?.disks.follow(snapshot);
    }
  }

  function reportOf(node: string, { uid }: TestVolume) {
    const { replicas } = fromBinary(ReplicationReportSchema, disksOf(node).replicas.report());
    return replicas.find(({ volume }) => volume === uid);
  }

  for (const name of names) await start(name);
  onTestFinished(async () => {
    for (const name of names) await stop(name);
    for (const name of names) await releaseCopies(folderOf(name));
    rmSync(top, { recursive: true });
  });

  return {
    traffic: watchLinks(),
    disksOf,
    folderOf,
    start,
    stop,
    publish,
    reportOf,
    stateOf: (node: string, { uid }: TestVolume) => states.get(`${node} ${uid}`),
    imageOf: (node: string, { uid }: TestVolume) => join(folderOf(node), 'disks/pools/default', `${uid}.img`),

    add(primary: string, replicaNodes: string[], given: Partial<TestVolume> = {}): TestVolume {
      const [uid, replicas] = [randomUUID(), Object.fromEntries(replicaNodes.map((node) => [node, randomUUID()]))];
      const defaults = { generation: 1, bytes: 32 * MIB, discarded: {}, group: uid, intervalMs: 200 };
      const volume = { uid, primary, replicas, ...defaults, ...given };
      volumes.push(volume);
      return volume;
    },

    /** Gives a volume to a new pod on its primary's node. */
    async use({ uid, primary }: TestVolume) {
      const pod = newMetadata({ namespace: 'default', name: 'db' });
      const claim = create(VolumeSchema, { name: 'data', persistentVolumeClaim: { claimName: uid } });
      const { path } = await vi.waitFor(() => disksOf(primary).acquire(pod, claim), PATIENCE);
      pods.add(pod.uid);
      return { path, end: () => void pods.delete(pod.uid) };
    },

    /** Waits until a replica's age shows that it has all that was written before the call. */
    async caughtUp(node: string, volume: TestVolume): Promise<void> {
      const sinceMs = performance.now();
      await vi.waitFor(() => {
        const { ageMs = Infinity, generation, problem } = reportOf(node, volume) ?? {};
        expect(ageMs, problem).toBeLessThan(performance.now() - sinceMs);
        expect(generation).toBe(volume.generation);
      }, PATIENCE);
    },

    /** The pool loses what it has not put on disk, and takes nothing more. */
    cutPower: (node: string) => void run('xfs_io', '-x', '-c', 'shutdown', join(folderOf(node), 'disks/pools/default')),
    async reboot(node: string): Promise<void> {
      await stop(node);
      await dropMountsUnder(folderOf(node));
      await start(node);
    },

    /** Stops the agent, and takes from it all but its disks and its keys. */
    async loseRecords(node: string): Promise<void> {
      await stop(node);
      for (const name of ['records', 'changes', 'replicas.json'])
        rmSync(join(folderOf(node), 'disks', name), { recursive: true, force: true });
    },

    async step(node: string, { handler, report }, order: object) {
      const call = { node, data: { order: JSON.stringify(order) }, signal: new AbortController().signal };
      const output = await running.get(node)?.registry.handlers.get(handler)?.install?.(call);
      const { outcome } = fromBinary(StepAnswerSchema, output as Uint8Array);
      if (outcome.case === 'failure') throw new BerthError(codeOfFailure(outcome.value), outcome.value.message);
      return fromBinary(report, outcome.value);
    },
  };
}
