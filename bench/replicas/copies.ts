import { VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { COPIES_ANNOTATION } from '../../libs/model/volumes/replication.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import type { MoveCluster } from '../moves/cluster.ts';

const POLL_MS = 500;
const WAIT_MS = 300_000;

export async function until(what: string, isDone: () => Promise<boolean>): Promise<void> {
  for (const endMs = performance.now() + WAIT_MS; !(await isDone()); await sleep(POLL_MS))
    if (performance.now() > endMs) throw new Error(`gave up waiting until ${what}`);
}

/** The ages of the replicas that are Current. */
async function agesOfReplicas({ client }: MoveCluster): Promise<number[]> {
  const { volumes } = await createClient(VolumeService, client.channel).listCopies({});
  const replicas = volumes.flatMap((volume) => volume.replicas);
  return replicas.flatMap(({ state, ageSeconds }) => (state === 'Current' ? (ageSeconds ?? []) : []));
}

/** In seconds. It fails unless all are Current, since a replica that has stopped would cost nothing. */
export async function oldestReplica(cluster: MoveCluster, count: number): Promise<number> {
  const ages = await agesOfReplicas(cluster);
  if (ages.length < count) throw new Error(`only ${ages.length} of ${count} replicas are Current`);
  return Math.max(...ages);
}

export async function replicate(cluster: MoveCluster, claims: readonly string[]): Promise<void> {
  const patch = { metadata: { annotations: { [COPIES_ANNOTATION]: '2' } } };
  for (const claim of claims) await cluster.client.patch(kinds.PersistentVolumeClaim, claim, patch);
  await until('the replicas are Current', async () => (await agesOfReplicas(cluster)).length === claims.length);
}
