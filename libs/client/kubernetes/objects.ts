import { type DescMessage, fromJson, type MessageShape } from '@bufbuild/protobuf';
import { parseAmount } from '../../model/resources/quantity.ts';
import type { Labels } from '../../model/resources/selectors.ts';

// Kubernetes' JSON, as far as Berth reads it without a protobuf message.

interface KubeMeta {
  readonly name: string;
  readonly namespace?: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly creationTimestamp?: string;
  readonly deletionTimestamp?: string;
  readonly labels?: Labels;
  readonly annotations?: Labels;
  readonly ownerReferences?: readonly { readonly uid: string; readonly controller?: boolean }[];
}

export interface KubeObject {
  readonly metadata: KubeMeta;
}

interface KubeCondition {
  readonly type: string;
  readonly status: string;
  readonly reason?: string;
  readonly message?: string;
  readonly lastTransitionTime?: string;
}

export interface KubeContainer {
  readonly name: string;
  readonly image?: string;
  readonly restartPolicy?: string;
  readonly resources?: { readonly requests?: Labels };
  readonly ports?: readonly { readonly hostPort?: number }[];
}

export interface KubeContainerStatus extends Pick<KubeContainer, 'name' | 'resources'> {
  readonly ready: boolean;
  readonly restartCount: number;
  readonly state?: object;
}

export interface KubeVolume {
  readonly name: string;
  readonly persistentVolumeClaim?: { readonly claimName: string };
  readonly ephemeral?: object;
  readonly csi?: { readonly driver: string };
}

export interface KubePod extends KubeObject {
  readonly spec: Pick<KubeContainer, 'resources'> & {
    readonly containers: readonly KubeContainer[];
    readonly initContainers?: readonly KubeContainer[];
    readonly volumes?: readonly KubeVolume[];
    readonly nodeName?: string;
    readonly schedulerName?: string;
    readonly schedulingGates?: readonly object[];
    readonly resourceClaims?: readonly object[];
    readonly overhead?: Labels;
  };
  readonly status?: {
    readonly phase?: string;
    readonly podIP?: string;
    readonly nominatedNodeName?: string;
    readonly conditions?: readonly KubeCondition[];
    readonly containerStatuses?: readonly KubeContainerStatus[];
    readonly initContainerStatuses?: readonly KubeContainerStatus[];
  };
}

export interface KubeClaim extends KubeObject {
  readonly spec: { readonly selector?: object };
}

export interface KubeStorageClass extends KubeObject {
  readonly allowedTopologies?: readonly {
    readonly matchLabelExpressions?: readonly { readonly key: string; readonly values: string[] }[];
  }[];
}

export function kubeKey({ namespace, name }: Pick<KubeMeta, 'namespace' | 'name'>): string {
  return namespace ? `${namespace}/${name}` : name;
}

/** The path of one namespaced object of the core group, from its "namespace/name". */
export function pathOf(collection: string, key: string): string {
  const [namespace = '', name = ''] = key.split('/').map(encodeURIComponent);
  return `/api/v1/namespaces/${namespace}/${collection}/${name}`;
}

export function hasEnded({ status }: KubePod): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

/** A little under 2^53 thousandths of a core, or units of anything else. */
const COUNTABLE_MAX = { cpu: '9T', other: '9P' };

/** Caps amounts that Kubernetes accepts but Berth cannot count. No machine has that much, so placement is the same. */
export function countable(amounts: Labels = {}): Record<string, string> {
  const entries = Object.entries(amounts).map(([resource, text]) => {
    try {
      parseAmount(resource, text);
      return [resource, text];
    } catch {
      return [resource, resource === 'cpu' ? COUNTABLE_MAX.cpu : COUNTABLE_MAX.other];
    }
  });
  return Object.fromEntries(entries);
}

/** Berth's messages have Kubernetes' field names, so this keeps the fields that Berth knows. */
export function toMessage<Schema extends DescMessage>(schema: Schema, json: object): MessageShape<Schema> {
  // The round trip drops fields that are undefined, which fromJson refuses.
  return fromJson(schema, JSON.parse(JSON.stringify(json)), { ignoreUnknownFields: true });
}
