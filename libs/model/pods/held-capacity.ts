import { create } from '@bufbuild/protobuf';
import { type KeptRoom, KeptRoomSchema, type PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { controllerOf, metaOf } from '../resources/metadata.ts';
import { formatBytes, formatMilli } from '../resources/quantity.ts';
import { isEphemeral } from '../volumes/claims.ts';
import { demandOf } from './demand.ts';
import type { PodRecord } from './pod-record.ts';

/** "false" on a claim gives the CPU and memory of its stopped pod to others. */
export const KEEP_ROOM_ANNOTATION = 'berth/keep-room';

export function keepsRoom(claim: PersistentVolumeClaim): boolean {
  return metaOf(claim).annotations[KEEP_ROOM_ANNOTATION] !== 'false' && !isEphemeral(claim);
}

/** What a pod's volumes keep for it. Undefined for a pod that runs to an end, and so is not coming back. */
export function roomKeptFor({ metadata, spec }: PodRecord): KeptRoom | undefined {
  if (spec.restartPolicy !== 'Always') return undefined;
  const requests = Array.from(demandOf(spec).amounts, ([resource, amount]) => [
    resource,
    resource === 'cpu' ? formatMilli(amount) : resource === 'memory' ? formatBytes(amount) : String(amount),
  ]);
  return create(KeptRoomSchema, {
    pod: metadata.name,
    owner: controllerOf(metadata),
    requests: Object.fromEntries(requests),
  });
}
