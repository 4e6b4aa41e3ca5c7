import type { Container, ObjectFieldSelector, ResourceFieldSelector } from '../../../../gen/berth/v1/container_pb.ts';
import type { Amounts } from '../../../../libs/model/pods/demand.ts';
import { own } from '../../../../libs/model/resources/metadata.ts';
import { parseAmount } from '../../../../libs/model/resources/quantity.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { StartError } from '../../runtimes/runtime.ts';
import type { WantedPod } from '../pod-state.ts';

/** What a pod may learn of its node. */
export interface NodeFacts {
  readonly name: string;
  readonly address: string;
  readonly allocatable: Amounts;
}

export function configError(message: string): StartError {
  return new StartError('CreateContainerConfigError', message);
}

function listed(map: Readonly<Record<string, string>>): string {
  const keys = Object.keys(map).sort();
  return keys.map((key) => `${key}=${JSON.stringify(map[key])}`).join('\n');
}

export function fieldValue(
  { fieldPath }: ObjectFieldSelector,
  { metadata }: WantedPod,
  node: NodeFacts,
  podAddress: string,
): string {
  const [, map, key] = /^metadata\.(labels|annotations)(?:\['(.*)'\])?$/.exec(fieldPath) ?? [];
  if (map === 'labels' || map === 'annotations') {
    return key === undefined ? listed(metadata[map]) : (own(metadata[map], key) ?? '');
  }
  if (/^status\.hostIPs?$/.test(fieldPath)) return node.address;
  if (/^status\.podIPs?$/.test(fieldPath)) return podAddress;
  const plain = {
    'metadata.name': metadata.name,
    'metadata.namespace': metadata.namespace,
    'metadata.uid': metadata.uid,
    'spec.nodeName': node.name,
    // There are no service accounts, and this is the one that Kubernetes would give.
    'spec.serviceAccountName': 'default',
  };
  const value = own(plain, fieldPath);
  if (value === undefined) throw configError(`fieldRef cannot read ${JSON.stringify(fieldPath)}`);
  return value;
}

/** In units of the divisor, rounded up. A limit that is not set reads as all that the node has. */
export function resourceValue(
  selector: ResourceFieldSelector,
  pod: WantedPod,
  node: NodeFacts,
  reader?: Container,
): string {
  const { containerName, resource: path, divisor } = selector;
  const container = containersOf(pod.spec).find(({ name }) => name === (containerName || reader?.name));
  const [, side, resource = ''] = /^(limits|requests)\.(.+)$/.exec(path) ?? [];
  if (container === undefined) throw configError(`resourceFieldRef: the pod has no container "${containerName}"`);
  if (side !== 'limits' && side !== 'requests')
    throw configError(`resourceFieldRef cannot read ${JSON.stringify(path)}`);
  const stated = parseAmount(resource, own(container.resources?.[side] ?? {}, resource) ?? '0');
  const amount = stated || (side === 'limits' ? (node.allocatable.get(resource) ?? 0) : 0);
  return String(Math.ceil(amount / (parseAmount(resource, divisor || '1') || parseAmount(resource, '1'))));
}
