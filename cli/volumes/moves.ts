import { randomBytes } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type VolumeMove, VolumeMoveSchema } from '../../gen/berth/v1/volume_move_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { describeMove } from '../../libs/model/volumes/move-progress.ts';
import { hasSwitched, isMoveOver } from '../../libs/model/volumes/moves.ts';
import { editObject, type NamespacedName } from '../objects/targets.ts';
import { fetchVolume, waitWithProgress } from './claims.ts';

export interface MoveOptions {
  readonly to?: string;
  readonly bandwidth?: string;
  /** In seconds. */
  readonly maxPause?: number;
  readonly force?: boolean;
  readonly detach?: boolean;
  readonly timeout?: number;
}

async function findMove(client: BerthClient, volume: string): Promise<VolumeMove | undefined> {
  const concerns = ({ spec, status }: VolumeMove): boolean =>
    spec?.volumeName === volume || (status?.volumes.some(({ name }) => name === volume) ?? false);
  return (await client.list(kinds.VolumeMove)).find((move) => !isMoveOver(move) && concerns(move));
}

function waitForEnd(
  client: BerthClient,
  move: VolumeMove,
  options: { subject: string; timeout?: number },
  isEnd = isMoveOver,
): Promise<VolumeMove> {
  const name = { kind: kinds.VolumeMove, namespace: '', name: metaOf(move).name };
  return waitWithProgress(client, { ...name, ...options }, (latest) =>
    isEnd(latest) ? undefined : describeMove(latest),
  );
}

/** Follows the volume's move if it already has one, so that an interrupted command can be run again. */
export async function moveVolume(client: BerthClient, claim: NamespacedName, options: MoveOptions): Promise<void> {
  const { to: node, bandwidth, maxPause: maxPauseSeconds, force, detach, timeout } = options;
  const volumeName = metaOf(await fetchVolume(client, claim)).name;
  const running = await findMove(client, volumeName);
  if (running && node && node !== (running.status?.destination || running.spec?.node)) {
    refuse(`${claim.name} is already being moved: ${describeMove(running)}`);
  }
  if (running) console.error(`following the move ${metaOf(running).name}, which keeps its own settings`);
  const name = `${claim.name.slice(0, 200).replace(/\W+$/, '')}-${randomBytes(3).toString('hex')}`;
  const move =
    running ??
    create(VolumeMoveSchema, { metadata: { name }, spec: { volumeName, node, bandwidth, maxPauseSeconds, force } });
  if (!running) await client.apply([move]);
  if (detach) return console.log(`volumemove/${metaOf(move).name} started`);
  const ended = await waitForEnd(client, move, { subject: claim.name, timeout });
  if (!hasSwitched(ended)) refuse(`${claim.name}: ${describeMove(ended)}`);
  console.log(printable(`${claim.name} ${describeMove(ended)}`));
}

export async function cancelMove(
  client: BerthClient,
  claim: NamespacedName,
  timeout: number | undefined,
): Promise<void> {
  const move = await findMove(client, metaOf(await fetchVolume(client, claim)).name);
  if (move === undefined) throw new BerthError('NotFound', `${claim.name} is not being moved`);
  await editObject(client, { kind: kinds.VolumeMove, namespace: '', name: metaOf(move).name }, (latest) => {
    if (latest.spec) latest.spec.cancel = true;
  });
  const isSettled = (latest: VolumeMove): boolean => isMoveOver(latest) || !latest.spec?.cancel;
  const ended = await waitForEnd(client, move, { subject: claim.name, timeout }, isSettled);
  if (hasSwitched(ended)) refuse(`too late: ${claim.name} ${describeMove(ended)}`);
  console.log(printable(`${claim.name}: ${describeMove(ended)}`));
}
