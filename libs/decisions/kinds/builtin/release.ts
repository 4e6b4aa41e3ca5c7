import { equals } from '@bufbuild/protobuf';
import { type Release, ReleaseSpecSchema } from '../../../../gen/berth/v1/app_pb.ts';
import { runHealth } from '../../../model/health/run-health.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { nameForms } from '../../admission/names.ts';
import { defineKind, TENANTS_READ } from '../definition.ts';

const SHORT_COMMIT = 8;
const SHORT_DIGEST = 'sha256:'.length + 12;

function admitRelease({ spec }: Release, root: Field, existing: Release | undefined): void {
  if (existing?.spec && spec && equals(ReleaseSpecSchema, spec, existing.spec)) return;
  root.at('spec').refuse('cannot be written: a release is made by a push, a deploy, a change of config or a rollback');
}

export const releaseDefinition = defineKind(kinds.Release, {
  nameForm: nameForms.label,
  admit: admitRelease,
  roles: TENANTS_READ,
  health: runHealth,
  columns: {
    STATUS: ({ status }) => status?.phase,
    BY: ({ spec }) => spec?.author,
    COMMIT: ({ spec }) => spec?.source?.commit.slice(0, SHORT_COMMIT),
    BUILD: ({ status }) => status?.build?.slug.slice(0, SHORT_DIGEST) || status?.build?.image,
    DESCRIPTION: ({ spec }) => spec?.description,
  },
  wideColumns: {
    CAUSE: ({ spec }) => spec?.cause,
    LANGUAGE: ({ status }) => status?.build?.language,
    MESSAGE: ({ status }) => status?.message,
  },
  columnsShowHealth: true,
});
