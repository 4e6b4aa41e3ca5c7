import type { Manifest } from './kubernetes.ts';

export const GIB = 2 ** 30;
export const OPEN_LOCAL = 'local.csi.aliyun.com';

export function node(name: string, { labels = {}, spec = {}, allocatable = {} } = {}): Manifest {
  const size = { cpu: '32', memory: '128Gi', pods: '110', ...allocatable };
  return {
    kind: 'Node',
    metadata: { name, labels: { 'kubernetes.io/hostname': name, ...labels } },
    spec,
    status: { capacity: size, allocatable: size, conditions: [{ type: 'Ready', status: 'True' }] },
  };
}

/** One that is for Berth, unless `spec` says otherwise. */
export function pod(name: string, { cpu = '100m', ...spec }: Record<string, unknown> = {}, metadata = {}): Manifest {
  const containers = [{ name: 'app', image: 'app', resources: { requests: { cpu } } }];
  return {
    kind: 'Pod',
    metadata: { name, ...metadata },
    spec: { schedulerName: 'berth', terminationGracePeriodSeconds: 0, containers, ...spec },
  };
}

export function claim(name: string, storageClassName: string, storage = '1Gi'): Manifest {
  const spec = { storageClassName, accessModes: ['ReadWriteOnce'], resources: { requests: { storage } } };
  return { kind: 'PersistentVolumeClaim', metadata: { name }, spec };
}

export function using(...claims: string[]): { volumes: object[] } {
  return { volumes: claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } })) };
}

export function storageClass(name: string, provisioner: string, rest: object = {}): Manifest {
  const kind = { apiVersion: 'storage.k8s.io/v1', kind: 'StorageClass' };
  return { ...kind, metadata: { name }, provisioner, volumeBindingMode: 'WaitForFirstConsumer', ...rest };
}

export function volumeOn(host: string, name: string, spec: object): Manifest {
  const matchExpressions = [{ key: 'kubernetes.io/hostname', operator: 'In', values: [host] }];
  return {
    kind: 'PersistentVolume',
    metadata: { name },
    spec: {
      capacity: { storage: '1Gi' },
      accessModes: ['ReadWriteOnce'],
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
      ...spec,
    },
  };
}

/** Under the name that open-local gives its own, with no schema. */
export const INVENTORY_DEFINITION: Manifest = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: 'nodelocalstorages.csi.aliyun.com' },
  spec: {
    group: 'csi.aliyun.com',
    scope: 'Cluster',
    names: { kind: 'NodeLocalStorage', plural: 'nodelocalstorages' },
    versions: [
      {
        name: 'v1alpha1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
};

/** Sizes are in GiB, by name. */
export function inventory(
  name: string,
  groups: Record<string, number>,
  devices: Record<string, number> = {},
): Manifest {
  return {
    apiVersion: 'csi.aliyun.com/v1alpha1',
    kind: 'NodeLocalStorage',
    metadata: { name },
    status: {
      filteredStorageInfo: { volumeGroups: Object.keys(groups), devices: Object.keys(devices) },
      nodeStorageInfo: {
        volumeGroups: Object.entries(groups).map(([group, size]) => ({ name: group, allocatable: size * GIB })),
        deviceInfo: Object.entries(devices).map(([device, size]) => ({
          name: device,
          total: size * GIB,
          mediaType: 'ssd',
        })),
      },
    },
  };
}
