import { isIPv4 } from 'node:net';
import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import { addToGroup, removeFromGroup } from '../../../../libs/basics/collections/maps.ts';
import type { Peer, PeerPort } from '../../../../libs/model/network/pod-sets.ts';
import { isPodAddressIn } from '../../../../libs/model/network/ranges.ts';
import { isFinal, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { containerStatusesOf } from '../../../../libs/model/pods/pod-state.ts';

/** The pods that policies can name, by key. */
interface Peers {
  /** Reads the pod again. Returns the keys of the pods that may have changed as peers. */
  update(key: string): string[];
  get(key: string): Peer | undefined;
  inNamespace(namespace: string): Iterable<string>;
  namespaces(): Iterable<string>;
}

/** A node is believed only about addresses of its own subnet. */
function podAddressOf({ status }: PodRecord, node: Node | undefined): string {
  return status?.onPodNetwork && isPodAddressIn(node?.spec?.podCidr ?? '', status.podIp) ? status.podIp : '';
}

function portsOf({ status }: PodRecord, address: string): PeerPort[] {
  const declared = containerStatusesOf(status).flatMap(({ ports }) => ports);
  return declared.flatMap(({ name, containerPort, podPort, hostPort, hostIp, ...rest }): PeerPort[] => {
    const protocol = rest.protocol || 'TCP';
    if (podPort > 0) return address && name ? [{ name, protocol, address, port: podPort }] : [];
    const host = (isIPv4(hostIp) && hostIp !== '0.0.0.0' ? hostIp : status?.hostIp) ?? '';
    if (hostPort <= 0 || !isIPv4(host)) return [];
    return [{ name, protocol, address: host, port: hostPort, declared: containerPort }];
  });
}

export function createPeers(pods: ReadonlyMap<string, PodRecord>, nodes: ReadonlyMap<string, Node>): Peers {
  const peers = new Map<string, Peer & { readonly bindingRevision: bigint }>();
  const byNamespace = new Map<string, Set<string>>();
  /** Two pods claim an address when a node has reused it, and the end of the first is not yet stored. */
  const byAddress = new Map<string, Set<string>>();

  function read(key: string) {
    const pod = pods.get(key);
    if (pod?.status === undefined || isFinal(pod.status)) return undefined;
    const address = podAddressOf(pod, nodes.get(pod.node));
    const ports = portsOf(pod, address);
    if (address === '' && ports.length === 0) return undefined;
    const { labels, bindingRevision } = pod;
    return { namespace: pod.metadata.namespace, labels, address, ports, bindingRevision };
  }

  const claimantsOf = (peer: Peer | undefined): string[] => [...(byAddress.get(peer?.address ?? '') ?? [])];

  return {
    update(key) {
      const [before, after] = [peers.get(key), read(key)];
      if (before === undefined && after === undefined) return [];
      if (before) {
        peers.delete(key);
        removeFromGroup(byNamespace, before.namespace, key);
        removeFromGroup(byAddress, before.address, key);
      }
      if (after) {
        peers.set(key, after);
        addToGroup(byNamespace, after.namespace, key);
        if (after.address) addToGroup(byAddress, after.address, key);
      }
      return [...new Set([key, ...claimantsOf(before), ...claimantsOf(after)])];
    },
    get(key) {
      const peer = peers.get(key);
      if (peer === undefined) return undefined;
      // The pod that was bound last has the address. In a tie neither does.
      const isRival = (other: string) =>
        other !== key && (peers.get(other)?.bindingRevision ?? 0n) >= peer.bindingRevision;
      return claimantsOf(peer).some(isRival) ? undefined : peer;
    },
    inNamespace: (namespace) => byNamespace.get(namespace) ?? [],
    namespaces: () => byNamespace.keys(),
  };
}
