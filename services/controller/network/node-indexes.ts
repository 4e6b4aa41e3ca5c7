import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import { assignedSubnet, reportedSubnet } from './subnet-plan.ts';

const unlessEmpty = (term: string): string[] => (term ? [term] : []);

export const namesByAssignedSubnet = defineIndex((node: Node) => unlessEmpty(assignedSubnet(node)));
export const namesByReportedSubnet = defineIndex((node: Node) => unlessEmpty(reportedSubnet(node)));
