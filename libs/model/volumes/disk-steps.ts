import type { DescMessage } from '@bufbuild/protobuf';
import {
  BackupOrderSchema,
  BackupReportSchema,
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
 * The Operation steps with which the controller drives an agent's disks, through command-delivery. Each returns within
 * about a second and can be repeated: long work goes on in the agent, and the step reports its progress.
 *
 * A step fails as Aborted when the node has not yet received the state that the step assumes, as Unavailable when the
 * other node is out of reach, and as Unimplemented when no retry can help.
 */
export const DISK_STEPS = {
  /** On the destination. Starts a copy pass, or reports on the one under way. */
  copy: { handler: 'volume.copy', order: CopyOrderSchema, report: PassReportSchema },
  /** On the source. Keeps any further pod from mounting the volume. */
  seal: { handler: 'volume.seal', order: MoveOrderSchema, report: SealReportSchema },
  unseal: { handler: 'volume.unseal', order: MoveOrderSchema, report: StepReportSchema },
  /** On either node. Wipes the copy that is not the volume's primary one. */
  discard: { handler: 'volume.discard', order: MoveOrderSchema, report: StepReportSchema },
  measure: { handler: 'volume.measure', order: MeasureOrderSchema, report: UseReportSchema },
  /**
   * On a VolumeSnapshot's node. Starts one claim's backup, or reports on it. A failure other than Aborted is restic's
   * or api's last word, and fails the Backup. Work that no step has asked about for ten minutes is given up.
   */
  backup: { handler: 'volume.backup', order: BackupOrderSchema, report: BackupReportSchema },
} as const;

/** The CLI runs this handler itself, with a PoolOrder. Its output is text for the operator, as a JSON string. */
export const MAKE_POOL_HANDLER = 'disks.make-pool';
