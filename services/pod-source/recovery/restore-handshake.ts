import type { Restore } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { AFTER_BACKUP_LABEL, restoreLabelOf } from '../../../libs/transport/store/restores.ts';

/** A node's first contact with a restored store. */
export interface Meeting {
  readonly node: string;
  readonly restore: Restore;
  /** Whether its word may change what is stored, and not only add to it. */
  readonly mayOverrule: boolean;
}

export function marked(metadata: ObjectMeta, { restore }: Meeting): ObjectMeta {
  return { ...metadata, labels: { ...metadata.labels, [AFTER_BACKUP_LABEL]: restoreLabelOf(restore) } };
}
