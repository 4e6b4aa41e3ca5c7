// The steps between a restore and its release, when machines were lost with their disks.
import { BackupService, type RestoreVolumesResponse } from '../../gen/berth/v1/backup_service_pb.ts';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { formatAgo, formatLabels } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { counted } from '../../libs/transport/service/doctor-findings.ts';
import { formatTable } from '../output/table.ts';

/** Deleting a Node frees its name for a new machine, and makes its volumes lost. */
export async function deleteGoneNodes(client: BerthClient): Promise<void> {
  const { awaited } = await createClient(BackupService, client.channel).describeRestore({});
  const { offers } = await createClient(ClusterService, client.channel).listOffers({});
  const gone = new Set(awaited.map(({ name }) => name));
  for (const { node } of offers) gone.delete(node);
  const nodes = (await client.list(kinds.Node)).map(metaOf).filter(({ name }) => gone.has(name));
  for (const { name, labels } of nodes) {
    await client.delete(kinds.Node, name);
    console.log(`node/${name} deleted; its labels were ${formatLabels(labels)}`);
  }
  if (nodes.length === 0) console.error('Every node has been heard from since the restore.');
  console.error('Join the new machines, with "berth token create --join". Then see "berth restore --volumes".');
}

function outcomeOf({ backup, backupTime, obstacle }: RestoreVolumesResponse): string {
  if (obstacle) return `not restored: ${obstacle}`;
  return `gets ${backup?.snapshot.slice(0, 8)} of ${backupTime} (${formatAgo(backupTime)}), from ${backup?.target?.to}`;
}

/** Fails if any claim is left without its data, so that a script does not go on unaware. */
export async function restoreVolumes(client: BerthClient, { dryRun }: { dryRun: boolean }): Promise<void> {
  const claims: RestoreVolumesResponse[] = [];
  for await (const claim of createClient(BackupService, client.channel).restoreVolumes({ dryRun })) claims.push(claim);
  if (claims.length === 0) return console.log('No claim has lost its data.');
  const rows = claims.map((each) => [each.claim, each.loss, outcomeOf(each)]);
  process.stdout.write(formatTable(['CLAIM', 'ITS VOLUME', 'OUTCOME'], rows.sort()));
  const left = claims.filter(({ obstacle }) => obstacle).length;
  if (dryRun)
    return console.error('Nothing was changed. With --yes, the old volumes are forgotten, but none is wiped.');
  if (left < claims.length)
    console.error('Each is filled once its pod is placed, which a paused cluster does on release.');
  if (left > 0)
    refuse(`${counted(left, 'claim')} not restored, whose pods wait; "berth volume replace" gives one another volume`);
}
