import type { DataState } from '../../../gen/berth/v1/volume_pb.ts';
import { isSilent } from '../nodes/node-status.ts';
import type { StorageView } from './storage-plan.ts';

/**
 * The state to store for a volume or snapshot whose node is silent or deleted, in place of the node's last report. The
 * controller never restores that report: a node that returns sees what is stored, checks the data, and reports again.
 */
export function stateWithoutNode(
  name: string | undefined,
  stored: string | undefined,
  view: StorageView,
): Pick<DataState, 'state' | 'message'> | undefined {
  if (!name) return undefined;
  const node = view.node(name);
  if (node === undefined) return { state: 'Lost', message: `its node ${name} has been deleted` };
  if (isSilent(node)) return { state: 'Unknown', message: `its node ${name} is silent` };
  return stored === 'Lost' ? { state: 'Unknown', message: `its node ${name} has not reported on it yet` } : undefined;
}
