import type { DescMessage } from '@bufbuild/protobuf';
import {
  CopyOrderSchema,
  MeasureOrderSchema,
  MoveOrderSchema,
  PassReportSchema,
  SealReportSchema,
  StepReportSchema,
  UseReportSchema,
} from '../../../gen/berth/internal/v1/disk_steps_pb.ts';

export interface DiskStep<Order extends DescMessage, Report extends DescMessage> {
  readonly handler: string;
  readonly order: Order;
  readonly report: Report;
}

/**
 * What an agent does with its disks on a leader's order, through command delivery. Each step returns within about a
 * second and can be repeated: long work goes on in the agent, and the step only says how far it is.
 *
 * A step fails as Aborted when it is ahead of the node's snapshot, as Unavailable when the other node is out of reach,
 * and as Unimplemented when no retry can help.
 */
export const DISK_STEPS = {
  /** On the destination. Starts a pass, or joins the one under way. */
  copy: { handler: 'volume.copy', order: CopyOrderSchema, report: PassReportSchema },
  /** On the source. Gives the volume to no further pod. */
  seal: { handler: 'volume.seal', order: MoveOrderSchema, report: SealReportSchema },
  unseal: { handler: 'volume.unseal', order: MoveOrderSchema, report: StepReportSchema },
  /** On either. Wipes the copy that is not the volume's primary one. */
  discard: { handler: 'volume.discard', order: MoveOrderSchema, report: StepReportSchema },
  measure: { handler: 'volume.measure', order: MeasureOrderSchema, report: UseReportSchema },
} as const;

/** The CLI runs this one itself, with a PoolOrder. Its output is text for the operator, as a JSON string. */
export const MAKE_POOL_HANDLER = 'disks.make-pool';
