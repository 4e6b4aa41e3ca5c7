import type { MessageInitShape } from '@bufbuild/protobuf';
import { type ReplicaReportSchema, ReplicationReportSchema } from '../../../gen/berth/internal/v1/replication_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { copyOn } from '../../../libs/model/volumes/copies.ts';

function reportOn(node: string, volume: PersistentVolume): MessageInitShape<typeof ReplicaReportSchema>[] {
  const copy = copyOn(volume.spec, node, 'Replica', 'Discarded');
  if (copy === undefined) return [];
  const identity = { volume: metaOf(volume).name, id: copy.id };
  if (copy.role === 'Discarded') return [{ ...identity, wiped: true }];
  const { dataGeneration: generation, replication } = volume.spec ?? {};
  const { intervalMilliseconds = 0, fence } = replication ?? {};
  const following = { ageMs: intervalMilliseconds / 2, generation, capture: 'simulated' };
  return [{ ...identity, ...following, fence: fence?.node === node ? fence.id : '' }];
}

/** An encoded ReplicationReport: each replica is current, and each fence is obeyed. Undefined if there is none. */
export function simulateReplication(node: string, volumes: readonly PersistentVolume[]): Uint8Array | undefined {
  const replicas = volumes.flatMap((volume) => reportOn(node, volume));
  const stoppedFor = volumes.flatMap(({ spec }) => {
    const fence = spec?.replication?.fence;
    return fence?.requested && spec?.allocation?.node === node ? [fence.id] : [];
  });
  if (replicas.length + stoppedFor.length === 0) return undefined;
  return toBinary(ReplicationReportSchema, { replicas, stoppedFor: [...new Set(stoppedFor)] });
}
