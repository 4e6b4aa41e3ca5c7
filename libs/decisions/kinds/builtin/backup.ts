import { kinds } from '../../../model/resources/kinds.ts';
import { defineKind } from '../definition.ts';

export const backupDefinition = defineKind(kinds.Backup, { columns: { TO: ({ spec }) => spec?.target?.to } });
