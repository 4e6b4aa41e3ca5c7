import type { Restore } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { AFTER_BACKUP_LABEL, restoreLabelOf } from '../../../libs/transport/store/restores.ts';

/** A node's first contact with a restored store. */
export interface RestoreHandshake {
  readonly node: string;
  readonly restore: Restore;
  /** True if the node's report may change stored objects. Otherwise it may only add objects. */
  readonly mayOverrule: boolean;
}

/** Labels an object as newer than the backup, so that the restore's report lists it. */
export function withRestoreLabel(metadata: ObjectMeta, { restore }: RestoreHandshake): ObjectMeta {
  return { ...metadata, labels: { ...metadata.labels, [AFTER_BACKUP_LABEL]: restoreLabelOf(restore) } };
}
