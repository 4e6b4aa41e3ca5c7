// Reads the ReplicationReport in each node's latest offer. A report is looked up by a copy that the store gives that
// node, so what a node says of any other copy is never seen.

import { type ReplicaReport, ReplicationReportSchema } from '../../../../gen/berth/internal/v1/replication_pb.ts';
import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import type { ReceivedOffer } from '../../../../libs/model/nodes/offer-cache.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';

const PROBLEM_MAX_LENGTH = 500;
/** Below the last date that a Date can hold, and the largest safe integer. */
const AMOUNT_MAX = 1e15;

type Offers = ReadonlyMap<string, ReceivedOffer>;

interface DecodedReport {
  /** By the copy's id and the volume's name. */
  readonly replicas: ReadonlyMap<string, ReplicaReport>;
  readonly stoppedFor: ReadonlySet<string>;
}

const NOTHING: DecodedReport = { replicas: new Map(), stoppedFor: new Set() };
const decoded = new WeakMap<ReceivedOffer, DecodedReport>();

const isAmount = (value: number | undefined): value is number =>
  value !== undefined && value >= 0 && value < AMOUNT_MAX;
const amount = (value: number): number => (isAmount(value) ? Math.round(value) : 0);

function sanitised(report: ReplicaReport): ReplicaReport {
  return {
    ...report,
    ageMs: isAmount(report.ageMs) ? report.ageMs : undefined,
    problem: report.problem.slice(0, PROBLEM_MAX_LENGTH),
    primarySilentMs: amount(report.primarySilentMs),
    pendingBytes: amount(report.pendingBytes),
    scrubbedAtMs: amount(report.scrubbedAtMs),
    repairedBytes: amount(report.repairedBytes),
  };
}

function decode(bytes: Uint8Array): DecodedReport {
  try {
    const { replicas, stoppedFor } = fromBinary(ReplicationReportSchema, bytes);
    const entries = replicas.map((each) => [`${each.id} ${each.volume}`, sanitised(each)] as const);
    return { replicas: new Map(entries), stoppedFor: new Set(stoppedFor) };
  } catch {
    // The node's replicas then show as unreported.
    return NOTHING;
  }
}

function reportIn(offer: ReceivedOffer | undefined): DecodedReport {
  if (offer?.replication === undefined) return NOTHING;
  const report = decoded.get(offer) ?? decode(offer.replication);
  decoded.set(offer, report);
  return report;
}

/** What the copy's node last said of it. Its age is the age now, so it keeps growing while the node is silent. */
export function reportOn(offers: Offers, volume: PersistentVolume, copy: VolumeCopy): ReplicaReport | undefined {
  const offer = offers.get(copy.allocation?.node ?? '');
  const report = reportIn(offer).replicas.get(`${copy.id} ${metaOf(volume).name}`);
  if (offer === undefined || report?.ageMs === undefined) return report;
  return { ...report, ageMs: report.ageMs + performance.now() - offer.receivedAtMs };
}

/** True if the primary's node has stopped the pods for this requested fence, and will start none. */
export function hasStoppedFor(offers: Offers, node: string, fence: string): boolean {
  return reportIn(offers.get(node)).stoppedFor.has(fence);
}
