// Reads a pod's volumes, with their claims and classes, into what the pod needs of a node's disks.
import { create } from '@bufbuild/protobuf';
import { type ClaimTemplate, type InlineSource, type PodSpec, VolumeSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import type {
  ClaimSpec,
  PersistentVolume,
  PersistentVolumeClaim,
  StorageClass,
  VolumeSnapshot,
} from '../../../../gen/berth/v1/volume_pb.ts';
import { messageOf } from '../../../basics/errors/berth-error.ts';
import { controllerOf, keyOf, metaOf, splitKey } from '../../../model/resources/metadata.ts';
import { formatBytes, parseQuantity } from '../../../model/resources/quantity.ts';
import {
  claimNameOf,
  INLINE_DEFAULT_SIZE,
  isEphemeral,
  mountsSnapshot,
  requestedBytes,
  SELECTED_NODE_ANNOTATION,
} from '../../../model/volumes/claims.ts';
import { isShared, MEDIA_TYPES, PROVISIONERS, type VolumeType, volumeTypeOf } from '../../../model/volumes/classes.ts';
import type { VolumeFault } from '../check.ts';
import { type AskedCopies, readAskedCopies } from './asked-copies.ts';
import { chargeFor, diskAllocationOf } from './inventory.ts';
import type { StorageIndex } from './storage-index.ts';

const TRUE = /^(1|t|T|true|True|TRUE)$/;

/** What the ledger needs to know of a pod. */
export interface DiskUser {
  /** "namespace/name". */
  readonly key: string;
  readonly uid: string;
  readonly namespace: string;
  readonly spec: Pick<PodSpec, 'volumes'>;
}

/** A volume that has no space allocated yet. */
export interface VolumeNeed {
  /** Its claim's uid, or its pod's uid and its name there. */
  readonly id: string;
  /** Its claim's name, or its name in the pod. */
  readonly name: string;
  readonly type: VolumeType;
  readonly bytes: number;
  /** The pool that the volume must be in, or empty for any. */
  readonly pool: string;
  readonly media: string;
  readonly spdk: boolean;
  readonly claim?: PersistentVolumeClaim;
  readonly inline?: InlineSource;
  readonly snapshot?: VolumeSnapshot;
  /** Set if the volume gets a `spec.replication`. */
  readonly replication?: AskedCopies;
}

export const copiesNeeded = ({ replication }: VolumeNeed): number => replication?.copies ?? 1;

/** The bytes that it takes from a shared pool. Each copy of a replicated volume has a clone beside it. */
export function chargeOf(need: VolumeNeed): number {
  return chargeFor(need.type, need.bytes) * (copiesNeeded(need) > 1 ? 2 : 1);
}

/** What one pod asks of a node's disks. */
export interface DiskRequest {
  /** Set when a problem with a claim rules out every node. */
  fault?: VolumeFault;
  readonly needs: VolumeNeed[];
  /** Claims that mount a snapshot where it is, and so need no space. */
  readonly inPlace: (VolumeNeed & { readonly node: string })[];
  /** The nodes of the pod's volumes that exist, are reserved, or have a selected node. */
  readonly volumeNodes: string[];
  readonly volumes: PersistentVolume[];
  /** The ids of the volumes that are already reserved, and so are not among `needs`. */
  readonly reserved: string[];
  /** The pod has a claim or a CSI volume, of any provisioner. */
  hasVolumes: boolean;
  /** One of the new volumes starts with a backup, which its node restores. */
  needsRestic?: boolean;
}

export interface DiskRequestContext {
  readonly storageIndex: StorageIndex;
  /** Other provisioners are assumed to serve their claims, as in Kubernetes. Otherwise those claims' pods wait. */
  readonly allowsForeignVolumes: boolean;
  /** For previews: assumes that the controller has made ephemeral volumes' claims and bound retained volumes. */
  readonly assumesClaimsExist: boolean;
  /** False for a cluster whose nodes Kubernetes runs. */
  readonly keepsReplicas: boolean;
  reservedOn(id: string): string | undefined;
}

type Shape = Pick<VolumeNeed, 'type' | 'pool' | 'media' | 'spdk'>;

export const idOfClaim = (claim: PersistentVolumeClaim): string => metaOf(claim).uid || keyOf(metaOf(claim));
export const idOfInline = (podUid: string, volume: string): string => `${podUid}/${volume}`;

/** Where a class puts its volumes. Undefined for another provisioner's class. */
export function shapeOf(storageClass: StorageClass): Shape | undefined {
  const type = volumeTypeOf(storageClass);
  if (type === undefined) return undefined;
  const { vgName = '', directory = '', mediaType = '', spdk = '' } = storageClass.parameters;
  const pool = type === 'LVM' ? vgName : type === 'Directory' ? directory : '';
  return { type, pool, media: isShared(type) ? '' : mediaType, spdk: TRUE.test(spdk) };
}

/** Reads a pod's volumes one at a time. Each method returns a fault, or adds to the request. */
class RequestReader {
  readonly request = requestFor();
  readonly #pod: DiskUser;
  readonly #context: DiskRequestContext;

  constructor(pod: DiskUser, context: DiskRequestContext) {
    this.#pod = pod;
    this.#context = context;
  }

  inline(name: string, inline: InlineSource): VolumeFault | undefined {
    if (!PROVISIONERS.includes(inline.driver)) return undefined;
    const { key, uid } = this.#pod;
    for (const volume of this.#context.storageIndex.heldBy(key)) {
      if (volume.spec?.podVolume === name && volume.spec.claimRef?.uid === uid) return this.#bound(volume);
    }
    const { vgName: pool, size = INLINE_DEFAULT_SIZE, spdk = '' } = inline.volumeAttributes;
    if (!pool) return { message: `inline volume ${name} names no volume group`, remedy: 'give it a vgName' };
    const bytes = parseQuantity(size);
    const id = idOfInline(uid, name);
    return this.#addNeed({ id, name, type: 'LVM', bytes, pool, media: '', spdk: TRUE.test(spdk), inline });
  }

  claim(name: string, template: ClaimTemplate | undefined): VolumeFault | undefined {
    const { storageIndex, assumesClaimsExist, allowsForeignVolumes } = this.#context;
    const key = `${this.#pod.namespace}/${name}`;
    const claim = storageIndex.claims.get(key);
    const owner = claim && controllerOf(metaOf(claim))?.uid;
    const isOwn =
      template === undefined || owner === this.#pod.uid || (assumesClaimsExist && claim?.metadata?.uid === '');
    if (template?.spec && assumesClaimsExist && !(claim && isOwn)) return this.#unbound(key, name, template.spec);
    if (claim?.spec === undefined) return { message: `there is no claim ${name}`, remedy: `create the claim ${name}` };
    const { deletionTimestamp, annotations } = metaOf(claim);
    if (deletionTimestamp)
      return { message: `claim ${name} is being deleted`, remedy: `wait for ${name} to go, then create it again` };
    if (!isOwn) return { message: `claim ${name} was not made for this pod`, remedy: `delete the claim ${name}` };

    const { volumeName } = claim.spec;
    const named = storageIndex.volumes.get(volumeName);
    const willAdopt = allowsForeignVolumes || (assumesClaimsExist && named?.status?.phase !== 'Bound');
    const volume = storageIndex.volumeOf(claim) ?? (willAdopt ? named : undefined);
    if (volume) return this.#bound(volume);
    if (volumeName !== '') {
      const message = `claim ${name} ${named ? 'has not been given' : 'has lost'} its volume ${volumeName}`;
      return { message, remedy: `see "berth describe pvc ${name}"` };
    }
    const selected = annotations[SELECTED_NODE_ANNOTATION];
    const fault = this.#unbound(idOfClaim(claim), name, claim.spec, claim);
    if (selected) this.request.volumeNodes.push(selected);
    return fault;
  }

  #bound(volume: PersistentVolume): undefined {
    const node = diskAllocationOf(volume)?.node;
    this.request.volumes.push(volume);
    if (node !== undefined) this.request.volumeNodes.push(node);
  }

  #unbound(id: string, name: string, spec: ClaimSpec, claim?: PersistentVolumeClaim): VolumeFault | undefined {
    const { storageClassName: className } = spec;
    const storageClass = this.#context.storageIndex.classNamed(className);
    if (storageClass === undefined && className) {
      return { message: `there is no StorageClass ${className}`, remedy: `create the StorageClass ${className}` };
    }
    const shape = storageClass && shapeOf(storageClass);
    if (shape === undefined) {
      if (this.#context.allowsForeignVolumes) return undefined;
      const lack = storageClass
        ? `is for ${storageClass.provisioner}, which Berth does not run`
        : 'has no StorageClass';
      return { message: `claim ${name} ${lack}`, remedy: `create ${name} again with one of Berth's classes` };
    }
    if (!isShared(shape.type) && !MEDIA_TYPES.includes(shape.media)) {
      return { message: `the class of claim ${name} has no mediaType`, remedy: 'set its mediaType to ssd or hdd' };
    }
    const isLasting = storageClass && claim && !isEphemeral(claim) && !mountsSnapshot(spec);
    const replication = isLasting ? readAskedCopies(claim, storageClass, this.#context.keepsReplicas) : undefined;
    if (replication && 'remedy' in replication) return replication;
    if (spec.fromBackup) this.request.needsRestic = true;
    const need = { id, name, bytes: requestedBytes(spec), claim, replication, ...shape };
    return spec.dataSource?.kind === 'VolumeSnapshot' ? this.#restore(need, spec) : this.#addNeed(need);
  }

  #restore(need: VolumeNeed, spec: ClaimSpec): VolumeFault | undefined {
    const { dataSource, volumeMode } = spec;
    const { storageIndex, allowsForeignVolumes } = this.#context;
    const name = dataSource?.name;
    const snapshot = storageIndex.snapshots.get(`${this.#pod.namespace}/${name}`);
    const { status } = snapshot ?? {};
    if (allowsForeignVolumes && !status?.allocation) return this.#restoreAsOpenLocal(need, snapshot);
    const remedy = `see "berth describe volumesnapshot ${name}"`;
    if (!snapshot || snapshot.metadata?.deletionTimestamp) {
      return { message: `there is no snapshot ${name}`, remedy: `create the VolumeSnapshot ${name}` };
    }
    if (!status?.readyToUse || !status.allocation) return { message: `snapshot ${name} is not ready`, remedy };
    if (status.volumeMode !== volumeMode) {
      const message = `snapshot ${name} is of a ${status.volumeMode} volume`;
      return { message, remedy: `give ${need.name} that volumeMode` };
    }
    if (mountsSnapshot(spec)) {
      this.request.inPlace.push({ ...need, snapshot, node: status.allocation.node });
      return undefined;
    }
    const least = parseQuantity(status.restoreSize || '0');
    if (need.bytes >= least) return this.#addNeed({ ...need, snapshot });
    const message = `claim ${need.name} is smaller than snapshot ${name}`;
    return { message, remedy: `raise it to ${formatBytes(least)}` };
  }

  #restoreAsOpenLocal(need: VolumeNeed, snapshot: VolumeSnapshot | undefined): VolumeFault | undefined {
    const { storageIndex } = this.#context;
    const { volumeSnapshotClassName = '', source } = snapshot?.spec ?? {};
    if (need.type !== 'LVM' || !storageIndex.readOnlySnapshotClasses.has(volumeSnapshotClassName))
      return this.#addNeed(need);
    const claim = storageIndex.claims.get(`${this.#pod.namespace}/${source?.persistentVolumeClaimName}`);
    const volume = claim && storageIndex.volumeOf(claim);
    const node = claim?.metadata?.annotations[SELECTED_NODE_ANNOTATION] || (volume && diskAllocationOf(volume)?.node);
    if (!node)
      return { message: `the source of the snapshot in claim ${need.name} is gone`, remedy: 'use another snapshot' };
    this.request.inPlace.push({ ...need, snapshot, node });
    return undefined;
  }

  #addNeed(need: VolumeNeed): VolumeFault | undefined {
    if (!(need.bytes > 0)) return { message: `${need.name} has no size`, remedy: 'give it a size above zero' };
    const node = this.#context.reservedOn(need.id);
    if (node === undefined) this.request.needs.push(need);
    else {
      this.request.volumeNodes.push(node);
      this.request.reserved.push(need.id);
    }
    return undefined;
  }
}

export function requestFor(...needs: VolumeNeed[]): DiskRequest {
  return { needs, inPlace: [], volumeNodes: [], volumes: [], reserved: [], hasVolumes: needs.length > 0 };
}

/** A dummy pod with one claim, to place that claim by itself. */
export function userOfClaim(key: string): DiskUser {
  const { namespace, name } = splitKey(key);
  const volume = create(VolumeSchema, { name, persistentVolumeClaim: { claimName: name } });
  return { key, uid: `claim ${key}`, namespace, spec: { volumes: [volume] } };
}

export function readRequest(pod: DiskUser, context: DiskRequestContext): DiskRequest {
  const reader = new RequestReader(pod, context);
  const { request } = reader;
  const podName = pod.key.slice(pod.namespace.length + 1);
  const seen = new Set<string>();
  for (const volume of pod.spec.volumes) {
    const claim = claimNameOf(podName, volume);
    if (claim === undefined ? !volume.csi : seen.has(claim)) continue;
    request.hasVolumes = true;
    if (claim !== undefined) seen.add(claim);
    try {
      const fault = volume.csi
        ? reader.inline(volume.name, volume.csi)
        : reader.claim(claim ?? '', volume.ephemeral?.volumeClaimTemplate);
      request.fault ??= fault;
    } catch (error) {
      // Objects from Kubernetes have not been through admission, so a size may not parse.
      request.fault ??= { message: `volume ${volume.name}: ${messageOf(error)}`, remedy: 'correct its size' };
    }
  }
  return request;
}

/** Equal for requests that fit and score alike on every node. */
export function signatureOf({ fault, needs, inPlace, volumeNodes, needsRestic }: DiskRequest): string {
  if (fault) return fault.message;
  let signature = `${volumeNodes.join()};${inPlace.map(({ node }) => node).join()}`;
  for (const { type, bytes, pool, media, spdk, replication } of needs) {
    signature += `;${type} ${bytes} ${media} ${spdk} ${pool}`;
    if (replication) signature += ` ${replication.copies} ${replication.keepsCapacity}`;
  }
  return needsRestic ? `${signature};restic` : signature;
}
