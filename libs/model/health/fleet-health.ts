import type { Cluster, Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { findCondition } from '../resources/metadata.ts';
import { failed, fromCondition, type Health, healthy, UNOBSERVED, unknown } from './health.ts';

export function nodeHealth({ spec, status }: Node): Health {
  const ready = findCondition(status?.conditions, 'Ready');
  if (ready?.status === 'True') return healthy(spec?.unschedulable ? 'Cordoned' : 'Ready');
  if (ready?.status === 'False') return failed(ready.message || ready.reason || 'it gave no cause', 'NotReady');
  return unknown(ready?.message || 'its agent has not reported yet');
}

export function clusterHealth({ status }: Cluster): Health {
  const ready = findCondition(status?.conditions, 'Ready');
  return ready ? fromCondition(ready) : UNOBSERVED;
}
