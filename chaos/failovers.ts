import { sleep } from '../libs/basics/async/wait.ts';
import { kinds } from '../libs/model/resources/kinds.ts';
import { metaOf } from '../libs/model/resources/metadata.ts';
import { apply, CALL, get, type Load, list } from './load/load.ts';
import { type Manifests, POOL_TAINT, REPLICATED_CLAIM } from './load/manifests.ts';
import { type Cluster, POOL_NODES, startAll } from './rig/cluster.ts';
import { injectVolumeFault } from './rig/volume-faults.ts';
import { retryUntilAnswered, waitFor } from './rig/wait.ts';
import type { VolumeFault } from './schedule.ts';

/** The volume's lease, in the services' leases. */
const VOLUME_LEASES = 2.5;
/** A fault that causes no failover lasts this many of the volume's leases. */
const FAULT_LEASES = 1.25;

interface VolumeRun {
  readonly cluster: Cluster;
  readonly folder: string;
  readonly load: Load;
  readonly manifests: Manifests;
  readonly leaseMs: number;
}

/** Call it before the rest of the load starts. */
export async function startReplicatedWriter({ load: { clients }, manifests, leaseMs }: VolumeRun): Promise<void> {
  for (const node of POOL_NODES)
    await retryUntilAnswered(clients, `${node} to be tainted`, (client) =>
      client.patch(kinds.Node, node, { spec: { taints: [POOL_TAINT] } }),
    );
  for (const object of manifests.replicated(POOL_NODES, VOLUME_LEASES * leaseMs))
    await retryUntilAnswered(clients, 'the replicated writer to be stored', (client) =>
      apply(client, object).then(() => true),
    );
}

/** Waits for a writer, and a Current replica on the other node. Diverged copies are deleted, or they would fill the disks. */
async function settle({ load: { clients, recorder } }: VolumeRun): Promise<void> {
  const before = recorder.lastWriter();
  await retryUntilAnswered(clients, 'the replicated volume to have a writer and a replica', async (client) => {
    const { spec } = await get(client, kinds.PersistentVolumeClaim, REPLICATED_CLAIM);
    const volumes = await list(client, kinds.PersistentVolume);
    const volume = volumes.find((each) => metaOf(each).name === spec?.volumeName);
    const writer = recorder.lastWriter();
    const isWritten = writer !== before && writer?.node === volume?.spec?.allocation?.node;
    if (!isWritten || volume?.spec?.replication?.fence || volume?.status?.replicas[0]?.state !== 'Current') return;
    const diverged = volumes.filter((each) => each.spec?.divergedFrom);
    const names = diverged.map((each) => ({ kind: 'PersistentVolume', name: metaOf(each).name }));
    if (names.length > 0) await client.resources.delete({ names }, CALL);
    return true;
  });
}

/** A fault of the primary stays in force until the replica's node has a writer. */
export async function strikeVolume(
  run: VolumeRun,
  faults: readonly VolumeFault[],
  onFault: (text: string) => void,
): Promise<void> {
  const { cluster, leaseMs, load } = run;
  const { recorder } = load;
  const faultMs = FAULT_LEASES * VOLUME_LEASES * leaseMs;
  let mayHaveLapsed = false;
  await settle(run);
  for (const [index, fault] of faults.entries()) {
    // A lease that the last fault left nearly spent may still run out, and must not be laid to this one.
    if (mayHaveLapsed && fault === 'lose-control-plane') await sleep(faultMs).then(() => settle(run));
    if (index === 0 || fault === 'lose-control-plane') recorder.record({ type: 'volume-settled' });
    const node = recorder.lastWriter()?.node;
    const primary = cluster.poolAgents.find(({ host }) => host.name === node);
    const replica = cluster.poolAgents.find((agent) => agent !== primary);
    if (!primary || !replica) throw new Error(`the replicated writer is on ${node}`);
    onFault(`volume fault ${index + 1} of ${faults.length}: ${fault}`);
    recorder.record({ type: 'volume-fault', fault });
    const heal = await injectVolumeFault(fault, [primary, replica], run);
    if (!fault.endsWith('-primary')) await sleep(faultMs);
    else await waitFor(`a failover from ${node}`, () => recorder.lastWriter()?.node === replica.host.name);
    await heal();
    await startAll(cluster.poolAgents);
    await settle(run);
    mayHaveLapsed = fault !== 'lose-control-plane';
  }
}
