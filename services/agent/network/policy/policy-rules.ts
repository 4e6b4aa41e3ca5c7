import { isDeepStrictEqual } from 'node:util';
import { PolicyRevisionSchema } from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { policyKeys } from '../../../../libs/model/network/pod-sets.ts';
import type { RouteTable } from '../../../../libs/model/routes/route-table.ts';
import type { MachineView, RuleWriter } from '../machine-view.ts';
import type { Fragment, Table } from '../rules/table.ts';
import { createEnforcer, type Enforcer } from './enforcer.ts';

/** The routes show every change to a NetworkPolicy up to this revision of the store. */
export function policyRevisionOf(routes: RouteTable): bigint {
  const entry = routes.entries.get(policyKeys.revision);
  return entry ? fromBinary(PolicyRevisionSchema, entry.value).revision : 0n;
}

/** All that the rules use of a view, beside its routes and pods. */
function addressingOf({ podRange, serviceRange, network, subnets }: MachineView): unknown {
  return [podRange, serviceRange, network.subnetPrefixLength, subnets.map(({ subnet }) => subnet)];
}

/** Enforces NetworkPolicies and the tenants' default. */
export function createPolicyRules(table: Table): RuleWriter {
  const owners = new Set<string>();
  let view: MachineView | undefined;
  let enforcer: Enforcer | undefined;

  function put(owner: string, fragment: Fragment | undefined): void {
    owners[fragment ? 'add' : 'delete'](owner);
    table.put(`policy ${owner}`, fragment);
  }

  /** The table sends the kernel only what differs in the end. */
  function startAgain(): void {
    for (const owner of owners) put(owner, undefined);
    enforcer = view && createEnforcer({ put }, view);
  }

  return {
    viewChanged(next) {
      const isSame = view !== undefined && isDeepStrictEqual(addressingOf(view), addressingOf(next));
      view = next;
      if (!isSame) startAgain();
    },
    routesChanged({ whole, entries }) {
      if (whole) startAgain();
      else enforcer?.entriesChanged(entries);
    },
    podChanged: (uid) => enforcer?.podChanged(uid),
  };
}
