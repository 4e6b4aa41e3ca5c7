// The Freeing and Undoing phases, which wipe the copy that is no longer needed and release its space.

import type { MovedVolume } from '../../../../gen/berth/v1/volume_move_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { movingCopyOf, withoutMovingCopy } from '../../../../libs/model/volumes/copies.ts';
import { DISK_STEPS } from '../../../../libs/model/volumes/disk-steps.ts';
import { ENDED_MOVE_ANNOTATION } from '../../../../libs/model/volumes/moves.ts';
import {
  enter,
  isInCluster,
  isWithinNode,
  type MoveState,
  orderFor,
  type PhaseResult,
  storedVolume,
  volumesOf,
  waiting,
} from './move-state.ts';

/** Unseals all volumes at once, so that one step's failure or unreadable answer keeps no other volume sealed. */
async function unseal(state: MoveState): Promise<void> {
  const { status, context } = state;
  // After a failover the source's copy is another volume, and its node need not be waited for.
  const isOnSource = (each: MovedVolume): boolean =>
    storedVolume(state, each)?.spec?.dataGeneration === each.dataGeneration;
  const sealed = isInCluster(state, status.source) ? status.volumes.filter(isOnSource) : [];
  await Promise.all(sealed.map((each) => context.runStep(status.source, DISK_STEPS.unseal, orderFor(state, each))));
}

function withEndedMove(volume: PersistentVolume, move: string): PersistentVolume {
  const annotations = { ...metaOf(volume).annotations, [ENDED_MOVE_ANNOTATION]: move };
  return { ...volume, metadata: { ...metaOf(volume), annotations } };
}

/** Has a node wipe its copies, and only then releases their space. A node that has been deleted is not waited for. */
export async function dropCopies(state: MoveState, node: string, next: PhaseResult): Promise<PhaseResult> {
  const { move, status, context } = state;
  const maySealRemain = node === status.destination && !isInCluster(state, status.source);
  await context.informer(kinds.PersistentVolume).catchUp();
  const withCopyThere = (): PersistentVolume[] =>
    volumesOf(state).filter(({ spec }) => movingCopyOf(spec)?.allocation?.node === node);
  for (const { metadata, spec } of isInCluster(state, node) ? withCopyThere() : []) {
    const order = { volume: metadata?.uid, move: metaOf(move).uid, generation: spec?.dataGeneration };
    if (!(await context.runStep(node, DISK_STEPS.discard, order)).done) return waiting(`wiping the copy on ${node}`);
  }
  const left = maySealRemain
    ? volumesOf(state).map((volume) => withEndedMove(volume, metaOf(move).uid))
    : withCopyThere();
  return { ...next, writes: left.map(withoutMovingCopy).map(putObject) };
}

export async function free(state: MoveState): Promise<PhaseResult> {
  const { source, destination } = state.status;
  // A source's copy that became a replica is the replica controller's to keep or discard.
  const volumes = volumesOf(state).filter(({ spec }) => movingCopyOf(spec));
  if (isWithinNode(state)) await unseal(state);
  else if (volumes.length > 0 && !isInCluster(state, destination)) {
    const failure = `${destination} was deleted after the switch; what ${source} had not yet wiped is left there`;
    return { ...enter('Failed', { failure }), writes: volumes.map(withoutMovingCopy).map(putObject) };
  } else if (volumes.some(({ status }) => status?.data?.state !== 'Ready')) {
    return waiting(`no more is wiped on ${source} until the data on ${destination} is Ready`);
  }
  return dropCopies(state, source, enter('Succeeded'));
}

export async function undo(state: MoveState): Promise<PhaseResult> {
  // Unsealing lets the pods return. It comes first, since the destination may be what is broken.
  await unseal(state);
  return dropCopies(state, state.status.destination, enter(state.status.failure ? 'Failed' : 'Cancelled'));
}
