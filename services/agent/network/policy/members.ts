import { isIPv4 } from 'node:net';
import {
  NamespaceLabelsSchema,
  type PodSet,
  PodSetMemberSchema,
} from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { contains } from '../../../../libs/basics/net/ipv4.ts';
import { type Member, memberOf, type Peer, policyKeys } from '../../../../libs/model/network/pod-sets.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';
import type { AttachedPod, MachineView } from '../machine-view.ts';
import type { KernelSet } from './kernel-sets.ts';
import { ADDRESS_SET, nameFor, PORT_SET, portElement } from './syntax.ts';

/**
 * Whether the routes are believed about this address. The machine knows better who has its own: the routes lack a new pod,
 * and may still give its address to the pod that had it before.
 */
export function isRemote({ subnets }: Pick<MachineView, 'subnets'>, address: string): boolean {
  return isIPv4(address) && !subnets.some(({ subnet }) => contains(subnet, address));
}

function peerOf({ namespace, labels, address, ports }: AttachedPod): Peer {
  const reached = ports.map(({ name, protocol, podPort }) => ({
    name,
    protocol: protocol || 'TCP',
    address,
    port: podPort,
  }));
  return { namespace, labels, address, ports: reached };
}

export function kernelSetOf(set: PodSet, view: Pick<MachineView, 'routes' | 'subnets'>): KernelSet {
  function elementsOf({ address = '', ports = [] }: Member, isBelieved: (address: string) => boolean): string[] {
    if (set.ofPorts) return ports.filter((port) => isBelieved(port.address)).flatMap(portElement);
    return isBelieved(address) ? [address] : [];
  }

  function labelsOf(namespace: string): Labels | undefined {
    const entry = set.namespaceSelector && view.routes.entries.get(policyKeys.namespaceLabels(namespace));
    return entry && fromBinary(NamespaceLabelsSchema, entry.value).labels;
  }

  return {
    name: nameFor(set.ofPorts ? 'peer-ports' : 'peers', set.id),
    declaration: set.ofPorts ? PORT_SET : ADDRESS_SET,
    group: `member/${set.id}`,
    fromEntry: ({ value }) => elementsOf(fromBinary(PodSetMemberSchema, value), (address) => isRemote(view, address)),
    fromLocalPod: (pod) => elementsOf(memberOf(set, peerOf(pod), labelsOf(pod.namespace)) ?? {}, isIPv4),
  };
}
