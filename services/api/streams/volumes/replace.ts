import { create } from '@bufbuild/protobuf';
import { ObjectReferenceSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { ClaimStatusSchema, type PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import type { ReplaceVolumeRequest } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { invalid, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { admitBackupSource } from '../../../../libs/decisions/admission/backup-targets.ts';
import { removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { holdsCapacity, PODS, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../../libs/model/pods/pod-table.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, keyOf, metaOf, newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { claimKeysOf, SELECTED_NODE_ANNOTATION } from '../../../../libs/model/volumes/claims.ts';
import { pagesOf } from '../../../../libs/transport/store/pages.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { type BoundClaim, requireBoundClaim } from '../find.ts';
import { checkFields } from './repository-access.ts';

async function podsUsing(store: Store, { claim }: BoundClaim): Promise<PodRecord[]> {
  const entries = [];
  const query = { collection: PODS, prefix: `${metaOf(claim).namespace}/` };
  for await (const page of pagesOf(store, query)) for (const entry of page) entries.push(entry);
  const key = keyOf(metaOf(claim));
  return assemblePods(entries).filter((pod) => holdsCapacity(pod) && claimKeysOf(pod.metadata, pod.spec).includes(key));
}

async function checkNodeNotReady(store: Store, name: string): Promise<void> {
  const node = await store.getObject(kinds.Node, name);
  if (findCondition(node?.status?.conditions, 'Ready')?.status === 'True') refuse(`${name} is not gone: it is Ready`);
}

function retained({ spec, status, ...volume }: PersistentVolume): PersistentVolume {
  return {
    ...volume,
    spec: spec && { ...spec, persistentVolumeReclaimPolicy: 'Retain' },
    status: status && { ...status, phase: 'Released', keptRoom: undefined },
  };
}

/**
 * `berth volume replace`: recreates the claim with another volume, a backup or neither, and resolves to the name of the
 * old volume, which is retained. It is one transaction, so no pod finds the claim missing or half changed.
 */
export async function replaceVolume(store: Store, request: ReplaceVolumeRequest): Promise<string> {
  const { namespace, claim: name, withClaim, fromBackup, nodeIsGone } = request;
  if (withClaim && fromBackup) invalid('name either a claim or a backup');
  if (fromBackup) checkFields('fromBackup', (field) => admitBackupSource(fromBackup, field));
  if (withClaim === name) refuse('a claim cannot replace itself');
  const old = await requireBoundClaim(store, { namespace, name });
  const donor = withClaim ? await requireBoundClaim(store, { namespace, name: withClaim }) : undefined;
  for (const { metadata } of donor ? [old.claim, donor.claim, donor.volume] : [old.claim]) {
    if (metadata?.deletionTimestamp) refuse(`${metadata.name} is being deleted`);
  }
  if (donor && donor.claim.spec?.volumeMode !== old.claim.spec?.volumeMode) refuse('the two differ in volumeMode');
  const [donorUser] = donor ? await podsUsing(store, donor) : [];
  if (donorUser) refuse(`claim ${withClaim} is in use by ${donorUser.metadata.name}`);
  const node = old.volume.spec?.allocation?.node ?? '';
  const users = await podsUsing(store, old);
  if (nodeIsGone) await checkNodeNotReady(store, node);
  else if (users[0])
    refuse(`claim ${name} is in use by ${users[0].metadata.name}; stop that, or say that ${node} is gone`);

  const { labels, annotations, ownerReferences, resourceVersion, namespace: claimNamespace } = metaOf(old.claim);
  const { [SELECTED_NODE_ANNOTATION]: _pin, ...kept } = annotations;
  const metadata = {
    ...newMetadata({ namespace: claimNamespace, name, labels, annotations: kept, ownerReferences }),
    resourceVersion,
  };
  const wanted = (donor ?? old).claim.spec;
  const spec = wanted && {
    ...wanted,
    volumeName: donor ? wanted.volumeName : '',
    dataSource: undefined,
    dataSourceRef: undefined,
    fromBackup,
  };
  const claimRef = create(ObjectReferenceSchema, {
    kind: 'PersistentVolumeClaim',
    namespace: claimNamespace,
    name,
    uid: metadata.uid,
  });
  const rebound = donor?.volume.spec && { ...donor.volume, spec: { ...donor.volume.spec, claimRef } };
  const recreated = { ...old.claim, metadata, spec, status: create(ClaimStatusSchema, { phase: 'Pending' }) };
  await store.write([
    putObject(recreated),
    putObject(retained(old.volume)),
    ...(rebound ? [removeObject(donor.claim), putObject(rebound)] : []),
    ...users.flatMap(removePod),
  ]);
  return metaOf(old.volume).name;
}
