// The CPU and memory that a volume keeps on its node while its pod is stopped. The API calls this `keptRoom`.
import { create } from '@bufbuild/protobuf';
import { type KeptRoom, KeptRoomSchema, type PersistentVolumeClaim } from '../../../gen/berth/v1/volume_pb.ts';
import { controllerOf, metaOf } from '../resources/metadata.ts';
import { formatBytes, formatMilli } from '../resources/quantity.ts';
import { isEphemeral } from '../volumes/claims.ts';
import { demandOf } from './demand.ts';
import type { PodRecord } from './pod-record.ts';

/** "false" on a claim gives the CPU and memory of its stopped pod to others. */
const KEEP_ROOM_ANNOTATION = 'berth/keep-room';

export function keepsCapacityForPod(claim: PersistentVolumeClaim): boolean {
  return metaOf(claim).annotations[KEEP_ROOM_ANNOTATION] !== 'false' && !isEphemeral(claim);
}

function formatRequest(resource: string, amount: number): string {
  if (resource === 'cpu') return formatMilli(amount);
  return resource === 'memory' ? formatBytes(amount) : String(amount);
}

/** Undefined for a pod that runs to completion, since it is not coming back. */
export function capacityKeptFor({ metadata, spec }: PodRecord): KeptRoom | undefined {
  if (spec.restartPolicy !== 'Always') return undefined;
  const requests: Record<string, string> = {};
  for (const [resource, amount] of demandOf(spec).amounts) requests[resource] = formatRequest(resource, amount);
  return create(KeptRoomSchema, { pod: metadata.name, owner: controllerOf(metadata), requests });
}
