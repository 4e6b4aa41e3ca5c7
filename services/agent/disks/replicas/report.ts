import type { MessageInitShape } from '@bufbuild/protobuf';
import { type ReplicaReportSchema, ReplicationReportSchema } from '../../../../gen/berth/internal/v1/replication_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { DiskContext } from '../context.ts';
import { ageOf } from './clock.ts';
import type { Replica } from './replica.ts';

export type CopyReport = MessageInitShape<typeof ReplicaReportSchema>;

function reportOf({ leases }: DiskContext, replica: Replica): CopyReport {
  const { id, files, fence, problem, failed } = replica;
  // Files that could not be found are no copy. Those in the middle of a switch are.
  const whole = replica.isFound && (files.isSettled || !failed) ? files.whole : undefined;
  const { repairedBytes, sinceMs } = whole?.scrub ?? {};
  return {
    volume: metaOf(replica.volume).name,
    id,
    ageMs: whole && ageOf(whole.dataAtMs),
    generation: whole?.generation,
    capture: whole?.capture,
    primarySilentMs: leases.silentMs(replica.primary),
    fence: replica.obeyedFence === fence ? fence : '',
    problem,
    failed,
    pendingBytes: files.draft?.leftBytes,
    scrubbedAtMs: repairedBytes === undefined ? 0 : sinceMs,
    repairedBytes,
  };
}

/** A replica is left out until its files have been looked at, so that a restart does not show it as lost. */
export function encodeReport(context: DiskContext, replicas: Iterable<Replica>, discarded: CopyReport[]): Uint8Array {
  const known = [...replicas].filter(({ isKnown }) => isKnown);
  const reports = [...known.map((replica) => reportOf(context, replica)), ...discarded];
  return toBinary(ReplicationReportSchema, { replicas: reports, stoppedFor: context.leases.stoppedFor() });
}
