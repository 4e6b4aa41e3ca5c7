import { contains } from '../../../../libs/basics/net/ipv4.ts';
import { gatewayOf } from '../../../../libs/model/network/addresses.ts';
import type { MachineView } from '../machine-view.ts';

export interface Client {
  /** Whose share of the limits it uses. A tenant's pods have one between them, so more pods get it no more. */
  readonly account: string;
  /** The only namespace whose names it sees. Undefined for the administrators' pods and the machine. */
  readonly tenant: string | undefined;
}

const MACHINE: Client = { account: 'machine', tenant: undefined };

/** Knows a client by its address, which the rules let no pod forge. Gives undefined for all but this machine and its pods. */
export function createClientFinder(): (address: string, view: MachineView) => Client | undefined {
  let uids = new Map<string, string>();
  return (address, { pods, subnets, routes }) => {
    if (subnets.some((each) => address === gatewayOf(each.subnet) || address === each.address)) return MACHINE;
    if (!subnets.some(({ subnet }) => contains(subnet, address))) return undefined;
    const known = () => pods.get(uids.get(address) ?? '');
    if (known()?.address !== address) uids = new Map([...pods.values()].map((pod) => [pod.address, pod.uid]));
    const pod = known();
    if (!pod) return undefined;
    const isTenant = pod.isTenant || routes.tenants.has(pod.namespace);
    return isTenant
      ? { account: `tenant/${pod.namespace}`, tenant: pod.namespace }
      : { account: address, tenant: undefined };
  };
}
