import { join } from 'node:path';
import { BerthError, messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import { addressAt, parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { FIRST_POD_OFFSET } from '../../../libs/model/network/addresses.ts';
import type { NamespaceId } from './links/pod-namespace.ts';
import type { NetworkPod } from './node-network.ts';
import { createSharedRun } from './shared-run.ts';

const FORMAT = 1;

export interface NodeAllocation {
  readonly node: string;
  readonly subnet: string;
  /** Where in the subnet the search for a free address begins. */
  nextOffset: number;
}

export interface PodAllocation {
  pod: NetworkPod;
  readonly node: string;
  readonly address: string;
  /** Set once its link is complete, and until it is detached. */
  namespace?: NamespaceId;
}

interface SavedAllocations {
  readonly format: number;
  readonly nodes: readonly NodeAllocation[];
  readonly pods: readonly PodAllocation[];
}

/** The subnets and addresses of all the machine's nodes, so that the first to start can restore the whole network. */
export interface Allocations {
  /** By name, oldest first. */
  readonly nodes: Map<string, NodeAllocation>;
  /** By uid. */
  readonly pods: Map<string, PodAllocation>;
  podsOf(node: string): PodAllocation[];
  /** Gives the pod the next free address of the node's subnet. */
  allocate(node: NodeAllocation, pod: NetworkPod): PodAllocation;
  /** Resolves once everything, as it is now, is on disk. */
  save(): Promise<void>;
}

function parse(file: string, text: string): SavedAllocations {
  try {
    const saved: SavedAllocations = JSON.parse(text);
    if (saved.format !== FORMAT) throw new Error(`it has format ${saved.format}, and this version reads ${FORMAT}`);
    return saved;
  } catch (error) {
    refuse(`${file} cannot be read: ${messageOf(error)}`);
  }
}

export async function openAllocations(folder: string): Promise<Allocations> {
  const file = join(folder, 'allocations.json');
  let onDisk = (await readIfPresent(file))?.toString() ?? JSON.stringify({ format: FORMAT, nodes: [], pods: [] });
  const saved = parse(file, onDisk);
  const nodes = new Map(saved.nodes.map((each) => [each.node, each]));
  const pods = new Map(saved.pods.map((each) => [each.pod.uid, each]));
  const podsOf = (node: string): PodAllocation[] => [...pods.values()].filter((each) => each.node === node);

  function allocate(owner: NodeAllocation, pod: NetworkPod): PodAllocation {
    const subnet = parseCidr(owner.subnet);
    const taken = new Set(podsOf(owner.node).map(({ address }) => address));
    const count = subnet.size - FIRST_POD_OFFSET - 1;
    // The search goes round, so that clients and rules have long forgotten an address before it is another pod's.
    for (let step = 0; step < count; step++) {
      const offset = FIRST_POD_OFFSET + ((owner.nextOffset - FIRST_POD_OFFSET + step) % count);
      const allocation = { pod, node: owner.node, address: addressAt(subnet, offset) };
      if (taken.has(allocation.address)) continue;
      owner.nextOffset = offset + 1;
      pods.set(pod.uid, allocation);
      return allocation;
    }
    throw new BerthError(
      'ResourceExhausted',
      `all ${count} addresses of ${owner.node}'s subnet ${owner.subnet} are in use`,
    );
  }

  async function write(): Promise<void> {
    const text = JSON.stringify({ format: FORMAT, nodes: [...nodes.values()], pods: [...pods.values()] });
    if (text === onDisk) return;
    // A write that fails may still have replaced the file.
    onDisk = '';
    await writePrivateFile(file, text);
    onDisk = text;
  }

  return { nodes, pods, podsOf, allocate, save: createSharedRun(write) };
}
