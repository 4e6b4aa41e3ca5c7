import type { Failover, PersistentVolume } from '../../gen/berth/v1/volume_pb.ts';
import { type FailoverVolumeResponse, VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { describeSeconds } from '../../libs/model/volumes/move-progress.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { fetchObject, type NamespacedName } from '../objects/targets.ts';
import { confirm } from '../output/prompt.ts';
import { fetchVolume, waitWithProgress } from './claims.ts';
import { moveVolume } from './moves.ts';

export interface FailoverOptions {
  readonly to?: string;
  readonly nodeIsGone?: boolean;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
  readonly timeout?: number;
}

function describeFailoverPlan(claim: string, plan: FailoverVolumeResponse): string[] {
  const { source, destination, volumes, ageSeconds, waitSeconds } = plan;
  if (plan.shouldMove) return [`${claim} is healthy on ${source}, so it moves to ${destination} and loses nothing.`];
  return [
    `The replica of ${claim} on ${destination} is ${formatDuration(1000 * ageSeconds)} old.`,
    `What was written on ${source} since then is lost to the claim, and stays only in the old copy there.`,
    ...(volumes.length > 1 ? [`These volumes share a pod, and fail over together: ${volumes.join(', ')}.`] : []),
    ...(waitSeconds > 0 ? [`It first waits ${describeSeconds(1000 * waitSeconds)} for the lease of ${source}.`] : []),
  ];
}

function describeDiverged({ from, divergedVolume }: Failover): string {
  return (
    `What ${from} had is kept as the volume ${divergedVolume}. If ${from} returns, read it through a claim that has ` +
    `that spec.volumeName, or wipe it with "berth delete pv ${divergedVolume}"; add --force if ${from} is gone for good.`
  );
}

/** The promotion raises the generation and lifts the fence in one write. A cancellation only lifts the fence. */
function waitForPromotion(client: BerthClient, before: PersistentVolume, subject: string, timeout?: number) {
  const name = { kind: kinds.PersistentVolume, namespace: '', name: metaOf(before).name };
  return waitWithProgress(client, { ...name, subject, timeout }, ({ spec, status }) => {
    const fence = spec?.replication?.fence;
    if (fence) return status?.replicationMessage || `waiting for ${fence.node} to take over`;
    if (status?.lastFailover?.time !== before.status?.lastFailover?.time) return undefined;
    return refuse(`the failover of ${subject} was given up; see "berth describe pv ${name.name}"`);
  });
}

/** Says what will be lost before it acts, and on a terminal asks first. */
export async function failOver(client: BerthClient, claim: NamespacedName, options: FailoverOptions): Promise<void> {
  const { to, nodeIsGone, dryRun, yes, timeout } = options;
  const service = createClient(VolumeService, client.channel);
  const request = { namespace: claim.namespace, claim: claim.name, node: to, nodeIsGone };
  const before = await fetchVolume(client, claim);
  const preview = await service.failoverVolume({ ...request, dryRun: true });
  for (const line of describeFailoverPlan(claim.name, preview)) console.log(line);
  for (const warning of preview.shouldMove ? [] : preview.warnings) console.error(printable(`warning: ${warning}`));
  if (dryRun) return console.error('Nothing was changed.');
  if (!yes && process.stdin.isTTY && !(await confirm('Go on?')))
    throw new BerthError('Cancelled', 'nothing was changed');
  // The node is named, so that the replica that is promoted is the one that was described.
  const { destination } = preview;
  if (preview.shouldMove || (await service.failoverVolume({ ...request, node: destination })).shouldMove) {
    return moveVolume(client, claim, { to: destination, timeout });
  }
  await waitForPromotion(client, before, claim.name, timeout);
  console.log(`${claim.name} failed over to ${destination}`);
  for (const name of preview.volumes) {
    const failover = (await fetchObject(client, kinds.PersistentVolume, { namespace: '', name })).status?.lastFailover;
    if (failover?.divergedVolume) console.log(describeDiverged(failover));
  }
}
