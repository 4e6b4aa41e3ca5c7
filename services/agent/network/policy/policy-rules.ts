import type { RouteTable } from '../../../../libs/model/routes/route-table.ts';
import type { RuleWriter } from '../machine-view.ts';
import { EGRESS_CHAIN, INGRESS_CHAIN } from '../rules/names.ts';
import type { Table } from '../rules/table.ts';

/** The routes show every change to a NetworkPolicy up to this revision of the store. */
export function policyRevisionOf(_routes: RouteTable): bigint {
  return 0n;
}

export function createPolicyRules(table: Table): RuleWriter {
  return {
    viewChanged: () =>
      table.put('policy', { chains: { [EGRESS_CHAIN]: { rules: [] }, [INGRESS_CHAIN]: { rules: [] } } }),
    routesChanged() {},
    podChanged() {},
  };
}
