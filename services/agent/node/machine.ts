import { mkdirSync, statfsSync } from 'node:fs';
import { availableParallelism, networkInterfaces, release, totalmem } from 'node:os';
import { NodeDescriptionSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { NodeDisks } from '../../../gen/berth/v1/volume_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { POD_NETWORK } from '../../../libs/model/network/addresses.ts';
import type { Amounts } from '../../../libs/model/pods/demand.ts';
import { formatBytes, formatMilli } from '../../../libs/model/resources/quantity.ts';
import { ISOLATED_PROCESS } from '../../../libs/model/tenants/namespaces.ts';
import type { NodeFacts } from '../pod/config/downward.ts';
import type { NodeContext } from '../pod/pod-context.ts';
import { VOLUME_LIMITATIONS } from '../pod/volumes/volumes.ts';
import { ownNodeName, PLATFORM } from '../protocol/join.ts';
import type { AgentSettings } from '../settings.ts';
import { IS_ROOT } from '../system/shell.ts';

/** Where others reach a machine that listens on `host`, which may be every address. */
function addressOf(host: string): string {
  if (host !== '0.0.0.0' && host !== '::') return host;
  const outward = Object.values(networkInterfaces()).flatMap((all) => all?.filter(({ internal }) => !internal) ?? []);
  return outward.find(({ family }) => family === 'IPv4')?.address ?? '127.0.0.1';
}

/** Pods' folders and logs are in the home folder. */
function diskBytesOf(home: string): number {
  mkdirSync(home, { recursive: true, mode: 0o700 });
  const { blocks, bsize } = statfsSync(home);
  return Math.min(blocks * bsize, Number.MAX_SAFE_INTEGER);
}

export function nodeFactsOf(settings: AgentSettings, { host, home }: { host: string; home: string }): NodeFacts {
  return {
    name: settings.nodeName || ownNodeName(),
    address: settings.nodeAddress || addressOf(host),
    allocatable: new Map([
      ['cpu', settings.nodeCpu ?? availableParallelism() * 1000],
      // Less than the machine has when the agent itself runs under a limit.
      ['memory', settings.nodeMemory ?? Math.min(totalmem(), process.constrainedMemory() || totalmem())],
      ['ephemeral-storage', diskBytesOf(home)],
      ['pods', settings.nodePods ?? 0],
    ]),
  };
}

function asQuantities(amounts: Amounts): Record<string, string> {
  const format = (resource: string): ((amount: number) => string) =>
    resource === 'cpu' ? formatMilli : resource === 'pods' ? String : formatBytes;
  return Object.fromEntries([...amounts].map(([resource, amount]) => [resource, format(resource)(amount)]));
}

/** What the node's offers say. */
export function describeNode(node: NodeContext, disks: NodeDisks): Uint8Array {
  const { name, address, allocatable, runtimes } = node;
  const { status: network, takesPods } = node.network?.describe() ?? {};
  return toBinary(NodeDescriptionSchema, {
    disks,
    status: {
      capacity: asQuantities(allocatable),
      allocatable: asQuantities(allocatable),
      addresses: [
        { type: 'InternalIP', address },
        { type: 'Hostname', address: name },
      ],
      nodeInfo: {
        ...PLATFORM,
        kernelVersion: release(),
        agentVersion: packageVersion(),
        containerRuntimeVersion: runtimes.get('container')?.version,
        containerRuntimeSocket: runtimes.get('container')?.socket,
        soleProcessGroup: IS_ROOT ? undefined : process.getgid?.(),
      },
      runtimes: [
        ...runtimes.keys(),
        ...(runtimes.get('process')?.isolatesUsers ? [ISOLATED_PROCESS] : []),
        ...(takesPods ? [POD_NETWORK] : []),
      ],
      limitations: [
        ...[...runtimes.values()].flatMap(({ limitations }) => limitations),
        ...VOLUME_LIMITATIONS,
        ...(network?.lacking ? [`Pods use host ports, and have no addresses of their own: ${network.lacking}`] : []),
      ],
      network,
    },
  });
}
