import type { Cluster } from '../../../../gen/berth/v1/cluster_pb.ts';
import { clusterHealth } from '../../../model/health/fleet-health.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { LOCAL_CLUSTER } from '../../../transport/bus/subjects.ts';
import { checkName, nameForms } from '../../admission/names.ts';
import { defineKind } from '../definition.ts';

function admitCluster({ metadata, spec }: Cluster, root: Field): void {
  if (metadata?.name === LOCAL_CLUSTER) root.at('metadata.name').refuse("is the name of Berth's own cluster");
  if (spec === undefined || spec.inCluster === (spec.secretName !== '')) {
    root.at('spec').refuseMissing('needs either secretName or inCluster');
    return;
  }
  if (spec.secretName) checkName(spec.secretName, root.at('spec.secretName'), nameForms.subdomain);
  spec.schedulerName ||= 'berth';
  checkName(spec.schedulerName, root.at('spec.schedulerName'), nameForms.subdomain);
}

export const clusterDefinition = defineKind(kinds.Cluster, {
  nameForm: nameForms.label,
  admit: admitCluster,
  health: clusterHealth,
  columns: {
    STATUS: (cluster) => clusterHealth(cluster).word,
    MODE: ({ spec }) => (spec?.observe ? 'observe' : 'schedule'),
    SCHEDULER: ({ spec }) => spec?.schedulerName,
    NODES: ({ status }) => status?.nodes,
    VERSION: ({ status }) => status?.version,
  },
  wideColumns: { SERVER: ({ status }) => status?.server },
});
