import type { NamespaceStatus } from '../../gen/berth/v1/cluster_pb.ts';
import { addonHealth } from '../../libs/model/health/platform-health.ts';
import { formatLabels, formatList } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { columns } from './kind-columns.ts';

function formatQuota(status: NamespaceStatus | undefined): string {
  return formatList(Object.entries(status?.hard ?? {}).map(([name, most]) => `${name}=${status?.used[name]}/${most}`));
}

export const tenantColumns = [
  columns(
    kinds.Namespace,
    { STATUS: ({ metadata }) => (metadata?.deletionTimestamp ? 'Terminating' : 'Active') },
    {
      OWNER: ({ spec }) => spec?.owner,
      PLAN: ({ spec, status }) => status?.plan || spec?.plan,
      QUOTA: ({ status }) => formatQuota(status),
    },
  ),
  columns(
    kinds.Plan,
    {
      TYPE: ({ spec }) => spec?.type,
      SIZE: ({ spec }) => spec?.storage || formatLabels({ ...spec?.resources?.requests, ...spec?.resources?.limits }),
      OWNER: ({ spec }) => spec?.owner,
      STATUS: ({ spec }) => (spec?.disabled ? 'Disabled' : spec?.default ? 'Default' : 'Active'),
    },
    { QUOTA: ({ spec }) => formatLabels(spec?.hard), ROLES: ({ spec }) => formatList(spec?.roles) },
  ),
  columns(
    kinds.Addon,
    {
      TYPE: ({ spec }) => spec?.type,
      STATUS: (addon) => addonHealth(addon).word,
      LINKS: ({ spec }) => formatList(spec?.links.map(({ app, variable }) => `${app}:${variable}`)),
    },
    {
      RUNTIME: ({ status }) => status?.runtime,
      PLAN: ({ status }) => status?.plan,
    },
  ),
];
