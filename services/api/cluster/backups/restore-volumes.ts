import { create } from '@bufbuild/protobuf';
import { ReplicaService } from '../../../../gen/berth/internal/v1/replica_service_pb.ts';
import type { RestoreVolumesResponse } from '../../../../gen/berth/v1/backup_service_pb.ts';
import { type BackupSource, BackupSourceSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { ClaimStatusSchema, type PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import {
  type ListBackupsRequest,
  ListBackupsRequestSchema,
  type ListBackupsResponse,
  type StoredBackup,
} from '../../../../gen/berth/v1/volume_service_pb.ts';
import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { type AnyObject, kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import { keyOf, metaOf, newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { formatBytes } from '../../../../libs/model/resources/quantity.ts';
import { requestedBytes, SELECTED_NODE_ANNOTATION, volumeNameFor } from '../../../../libs/model/volumes/claims.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { check } from '../../../../libs/transport/store/operations.ts';
import type { Api } from '../../context.ts';
import { asLost, type LostClaim, type RestoredCluster } from './lost-claims.ts';
import { mixedInstants } from './mixed-instants.ts';

/** Each is a restic process on some node. */
const LISTINGS_AT_ONCE = 4;

type Outcome = Partial<Omit<RestoreVolumesResponse, '$typeName'>>;

interface Options {
  readonly dryRun: boolean;
  list(request: ListBackupsRequest): Promise<ListBackupsResponse>;
}

interface Found {
  readonly source: BackupSource;
  readonly stored: StoredBackup;
  /** All of that repository's, oldest first. */
  readonly backups: readonly StoredBackup[];
}

async function readCluster({ store, channelTo }: Api): Promise<RestoredCluster> {
  const byName = <Item extends AnyObject>(items: Item[]) => new Map(items.map((each) => [metaOf(each).name, each]));
  const volumes = byName(await listAll(store, kinds.PersistentVolume));
  const live = await createClient(ReplicaService, channelTo('controller')).describeCopies({});
  return {
    volumes,
    nodes: new Set(byName(await listAll(store, kinds.Node)).keys()),
    namespaces: byName(await listAll(store, kinds.Namespace)),
    replicas: new Map(live.volumes.map(({ volume, replicas }) => [volume, replicas])),
    policies: await listAll(store, kinds.BackupPolicy),
  };
}

/** The repositories are asked, since they may be ahead of the store. One that cannot be read may hold the newest. */
async function newestBackup({ claim, policies }: LostClaim, { list }: Options): Promise<Found | undefined> {
  const { namespace, name } = metaOf(claim);
  let newest: Found | undefined;
  for (const policy of policies) {
    const source = create(BackupSourceSchema, { target: policy.spec?.target, namespace, claim: name });
    const home = metaOf(policy).namespace;
    const { backups, damage } = await list(create(ListBackupsRequestSchema, { namespace: home, source }));
    if (damage) refuse(damage);
    const stored = backups.at(-1);
    if (!stored || (newest && newest.stored.time >= stored.time)) continue;
    newest = {
      stored,
      backups,
      source: { ...source, snapshot: stored.id, policy: home === namespace ? '' : keyOf(metaOf(policy)) },
    };
  }
  return newest;
}

/** It has a new uid, so that nothing takes the old volume for its own. It may have grown since the store's backup. */
function recreated(claim: PersistentVolumeClaim, { source, stored }: Found): PersistentVolumeClaim {
  const { spec = refuse('it has no spec') } = claim;
  const { namespace, name, labels, annotations, ownerReferences, resourceVersion } = metaOf(claim);
  const { [SELECTED_NODE_ANNOTATION]: _pin, ...kept } = annotations;
  // Whoever reads the claim may have no right to see the target of another namespace's policy.
  const fromBackup = source.policy ? { ...source, target: undefined } : source;
  const bytes = Number(stored.volumeBytes);
  const resources =
    spec.resources && bytes > requestedBytes(spec)
      ? { ...spec.resources, requests: { storage: formatBytes(bytes) }, limits: {} }
      : spec.resources;
  return {
    ...claim,
    metadata: { ...newMetadata({ namespace, name, labels, annotations: kept, ownerReferences }), resourceVersion },
    spec: { ...spec, resources, volumeName: '', dataSource: undefined, dataSourceRef: undefined, fromBackup },
    status: create(ClaimStatusSchema, { phase: 'Pending' }),
  };
}

function whyNoBackup({ policies, volume }: LostClaim): string {
  const byHand = volume?.status?.backups.find(({ lastSnapshot }) => lastSnapshot !== '');
  if (byHand) return `no policy has its backups; the last went to ${byHand.to}`;
  return policies.length > 0 ? 'it has no backup' : 'no BackupPolicy picks it';
}

async function restoreClaim(
  { store }: Api,
  lost: LostClaim,
  found: Found | undefined,
  options: Options,
): Promise<Outcome | undefined> {
  const { claim, volume, wasUnused } = lost;
  if (wasUnused) {
    // restic's times are cut to the second. An older backup is of an earlier claim, or is the one that it already has.
    const isOwn = found && Date.parse(found.stored.time) + 1_000 > Date.parse(metaOf(claim).creationTimestamp);
    if (!isOwn || claim.spec?.fromBackup?.snapshot === found.stored.id) return undefined;
  }
  if (found === undefined) return { obstacle: whyNoBackup(lost) };
  if (found.stored.volumeMode !== claim.spec?.volumeMode)
    refuse(`its newest backup is of a ${found.stored.volumeMode} volume`);
  // The old volume is forgotten and not retained, as it would keep its room on a new machine of the same name.
  const absent = {
    collection: kinds.PersistentVolume.collection,
    key: volumeNameFor(metaOf(claim).uid),
    ifRevision: 0n,
  };
  if (!options.dryRun)
    await store.write([putObject(recreated(claim, found)), volume ? removeObject(volume) : check(absent)]);
  return { backup: found.source, backupTime: found.stored.time };
}

/** `berth restore --volumes`. Each claim is changed in one transaction, and one that fails holds up no other. */
export async function* restoreVolumes(api: Api, options: Options): AsyncIterable<Outcome> {
  const claims = await listAll(api.store, kinds.PersistentVolumeClaim);
  const cluster = await readCluster(api);
  const lost = new Map(
    claims.flatMap((claim) => asLost(claim, cluster) ?? []).map((each) => [keyOf(metaOf(each.claim)), each]),
  );
  const newest = new Map<string, Found>();
  const obstacles = new Map<string, string>();
  async function look([key, each]: [string, LostClaim]): Promise<void> {
    try {
      const found = each.obstacle ? refuse(each.obstacle) : await newestBackup(each, options);
      if (found) newest.set(key, found);
    } catch (error) {
      obstacles.set(key, messageOf(error));
    }
  }
  for (const some of chunksOf([...lost], LISTINGS_AT_ONCE)) await Promise.all(some.map(look));
  const mixed = mixedInstants(new Map([...newest].map(([key, { backups }]) => [key, backups])));
  for (const [key, each] of lost) {
    const obstacle = obstacles.get(key) ?? mixed.get(key);
    const outcome = obstacle
      ? { obstacle }
      : await restoreClaim(api, each, newest.get(key), options).catch((error) => ({ obstacle: messageOf(error) }));
    if (outcome) yield { ...outcome, claim: key, loss: each.loss };
  }
}
