import { appHealth } from '../../libs/model/health/platform-health.ts';
import { formatLabels, formatList } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { columns } from './kind-columns.ts';

const SHORT_COMMIT = 8;
const SHORT_DIGEST = 'sha256:'.length + 12;

export const appColumns = [
  columns(
    kinds.App,
    {
      STATUS: (app) => appHealth(app).word,
      RELEASE: ({ status }) => (status?.currentRelease ? `v${status.currentRelease}` : undefined),
      HOSTS: ({ status }) => formatList(status?.hosts),
    },
    {
      PLAN: ({ spec, status }) => status?.allocation?.plan || spec?.plan,
      SCALE: ({ spec }) => formatLabels(spec?.scale),
    },
  ),
  columns(
    kinds.Release,
    {
      STATUS: ({ status }) => status?.phase,
      BY: ({ spec }) => spec?.author,
      COMMIT: ({ spec }) => spec?.source?.commit.slice(0, SHORT_COMMIT),
      BUILD: ({ status }) => status?.build?.slug.slice(0, SHORT_DIGEST) || status?.build?.image,
      DESCRIPTION: ({ spec }) => spec?.description,
    },
    {
      CAUSE: ({ spec }) => spec?.cause,
      LANGUAGE: ({ status }) => status?.build?.language,
      MESSAGE: ({ status }) => status?.message,
    },
  ),
  columns(kinds.Domain, { OWNER: ({ spec }) => spec?.owner, DELEGATES: ({ spec }) => formatList(spec?.delegates) }),
];
