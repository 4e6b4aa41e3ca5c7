// What a restore test is made of: a scratch claim for each backup, and the check's pod. The policy owns them, and they
// are in its namespace, beside the target's Secret.

import { clone, create } from '@bufbuild/protobuf';
import { type StoredPod, StoredPodSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { ContainerSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import {
  type PersistentVolume,
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
} from '../../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, newMetadata, ownerReferenceTo } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan } from '../../../../libs/model/tenants/plans.ts';
import { SELECTED_NODE_ANNOTATION } from '../../../../libs/model/volumes/claims.ts';
import { COPIES_ANNOTATION } from '../../../../libs/model/volumes/replication.ts';
import { recordOf } from '../records.ts';
import { claimNameOf } from './picking.ts';
import type { PolicyState } from './policy-state.ts';

export const RESTORE_TEST_LABEL = 'berth/restore-test';
const GRACE_SECONDS = 10;

export const scratchClaimName = (test: string, index: number): string => `${test}-${index}`;
export const isFolderTarget = ({ spec }: PolicyState): boolean => spec.target?.to.startsWith('/') ?? false;

export function tenantNamespaceOf({ policy, context }: PolicyState) {
  const namespace = context.informer(kinds.Namespace).items.get(metaOf(policy).namespace);
  return ownerOf(namespace) ? namespace : undefined;
}

function metadataFor({ policy }: PolicyState, test: string, name: string, annotations: Record<string, string> = {}) {
  const { namespace } = metaOf(policy);
  const labels = { [RESTORE_TEST_LABEL]: test };
  return newMetadata({ namespace, name, labels, annotations, ownerReferences: [ownerReferenceTo(policy)] });
}

/** A folder is only on the node that wrote to it, and claims that are placed without their pod could be parted. */
function requiredNodeOf(volumes: readonly PersistentVolume[], state: PolicyState): string | undefined {
  const { key, spec, context } = state;
  const [first] = volumes;
  if (first && isFolderTarget(state)) return recordOf(first, key).node;
  const storageClass = context.view.storageIndex.classNamed(spec.restoreTest?.storageClassName || undefined);
  const mayBeParted = storageClass?.volumeBindingMode === 'Immediate' && spec.restoreTest?.check && volumes.length > 1;
  return mayBeParted ? first?.spec?.allocation?.node : undefined;
}

export function scratchClaims(
  test: string,
  volumes: readonly PersistentVolume[],
  state: PolicyState,
): PersistentVolumeClaim[] {
  const { target, restoreTest } = state.spec;
  const node = requiredNodeOf(volumes, state);
  const annotations = { [COPIES_ANNOTATION]: '1', ...(node && { [SELECTED_NODE_ANNOTATION]: node }) };
  return volumes.map((volume, index) => {
    const { claimRef, capacity, volumeMode } = volume.spec ?? {};
    const snapshot = recordOf(volume, state.key).lastSnapshot;
    return create(PersistentVolumeClaimSchema, {
      metadata: metadataFor(state, test, scratchClaimName(test, index), annotations),
      spec: {
        accessModes: ['ReadWriteOnce'],
        volumeMode,
        resources: { requests: capacity },
        storageClassName: restoreTest?.storageClassName || undefined,
        fromBackup: { target, namespace: claimRef?.namespace, claim: claimRef?.name, snapshot },
      },
    });
  });
}

/** Undefined if the test has no check. One volume is at the mount path, and several are in it under their claims' names. */
export function checkPod(
  test: string,
  volumes: readonly PersistentVolume[],
  state: PolicyState,
): StoredPod | undefined {
  const { check, mountPath, imagePullSecrets } = state.spec.restoreTest ?? {};
  if (check === undefined) return undefined;
  const root = mountPath || '/data';
  const places = volumes.map((volume, index) => ({
    name: `backup-${index}`,
    path: volumes.length > 1 ? `${root}/${claimNameOf(volume)}` : root,
    isBlock: volume.spec?.volumeMode === 'Block',
  }));
  const added = create(ContainerSchema, {
    env: [
      { name: 'BERTH_CLAIM_NAMESPACE', value: volumes[0]?.spec?.claimRef?.namespace },
      { name: 'BERTH_CLAIMS', value: volumes.map(claimNameOf).join(' ') },
    ],
    volumeMounts: places.flatMap(({ name, path, isBlock }) => (isBlock ? [] : { name, mountPath: path })),
    volumeDevices: places.flatMap(({ name, path, isBlock }) => (isBlock ? { name, devicePath: path } : [])),
  });
  const tenants = tenantNamespaceOf(state);
  const plan = tenants && computePlan(state.context.informer(kinds.Plan).items, tenants).plan;
  const container = {
    ...clone(ContainerSchema, check),
    env: [...added.env, ...check.env],
    volumeMounts: added.volumeMounts,
    volumeDevices: added.volumeDevices,
    resources: plan?.spec?.resources ?? check.resources,
    terminationMessagePolicy: 'FallbackToLogsOnError',
  };
  const spec = create(PodSpecSchema, {
    containers: [container],
    volumes: places.map(({ name }, index) => ({
      name,
      persistentVolumeClaim: { claimName: scratchClaimName(test, index) },
    })),
    imagePullSecrets,
    restartPolicy: 'Never',
    terminationGracePeriodSeconds: GRACE_SECONDS,
    // The one node that it can run on may be set aside for the workload that was backed up.
    tolerations: !tenants && requiredNodeOf(volumes, state) ? [{ operator: 'Exists', effect: 'NoSchedule' }] : [],
  });
  return create(StoredPodSchema, { metadata: metadataFor(state, test, test), spec });
}
