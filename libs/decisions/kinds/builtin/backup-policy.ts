import { kinds } from '../../../model/resources/kinds.ts';
import { defineKind } from '../definition.ts';

export const backupPolicyDefinition = defineKind(kinds.BackupPolicy, {
  columns: { TO: ({ spec }) => spec?.target?.to },
});
