import type { PersistentVolumeClaim } from '../../gen/berth/v1/volume_pb.ts';
import type { VolumeCopies } from '../../gen/berth/v1/volume_service_pb.ts';
import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, hasCode, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { ADDON_LABEL } from '../../libs/model/apps/addon-types.ts';
import { APP_LABEL } from '../../libs/model/apps/names.ts';
import { describeReplica, isWhole } from '../../libs/model/health/protection.ts';
import { claimHealth } from '../../libs/model/health/storage-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { claimKeysOf } from '../../libs/model/volumes/claims.ts';
import { whyNotReplicable } from '../../libs/model/volumes/replicable.ts';
import { COPIES_ANNOTATION } from '../../libs/model/volumes/replication.ts';
import { tolerateDisconnect, withDeadline } from '../objects/follow.ts';
import { editObject, fetchObject, type NamespacedName } from '../objects/targets.ts';
import { copiesLines } from '../output/copies.ts';
import { createProgressPrinter } from '../output/progress.ts';
import { listCopies } from './live-copies.ts';

const POLL_MS = 500;
/** An obstacle counts once it has stood for this many polls, since the first may be left from an earlier request. */
const BLOCKED_POLLS = 6;

export interface CopiesOptions {
  readonly detach?: boolean;
  readonly timeout?: number;
}

async function copiesOfClaim(client: BerthClient, name: NamespacedName): Promise<VolumeCopies | undefined> {
  return (await listCopies(client, name.namespace)).find(({ claim }) => claim === keyOf(name));
}

export async function showCopies(client: BerthClient, name: NamespacedName): Promise<void> {
  const { state, why } = claimHealth(await fetchObject(client, kinds.PersistentVolumeClaim, name));
  const copies = (await copiesOfClaim(client, name)) ?? refuse(`claim ${name.name} has no volume yet`);
  for (const line of copiesLines(copies)) console.log(line);
  if (state !== 'healthy') console.error(printable(`${state}: ${why}`));
}

/** Refuses before anything is changed. Tenants cannot read volumes, and are told by the claim's health instead. */
async function checkReplicable(client: BerthClient, { metadata, spec }: PersistentVolumeClaim): Promise<void> {
  try {
    const volume = spec?.volumeName ? await client.get(kinds.PersistentVolume, spec.volumeName) : undefined;
    if (volume === undefined) return;
    const disks = await client.get(kinds.NodeLocalStorage, volume.spec?.allocation?.node ?? '');
    const obstacle = volume.spec?.origin?.readOnly
      ? 'it is a mounted snapshot'
      : whyNotReplicable(volume, disks?.status);
    if (obstacle) refuse(`${metadata?.name} keeps its one copy: ${obstacle}`);
  } catch (error) {
    if (!hasCode(error, 'PermissionDenied')) throw error;
  }
}

/** An app or an add-on that states its copies would put its own number back, so that is where the new one goes. */
async function ask(client: BerthClient, claim: PersistentVolumeClaim, copies: number): Promise<void> {
  const { namespace, name, labels } = metaOf(claim);
  const kind = labels[ADDON_LABEL] ? kinds.Addon : kinds.App;
  const owner = labels[ADDON_LABEL] ?? labels[APP_LABEL];
  if (owner && (await client.get(kind, owner, namespace))?.spec?.storage?.copies) {
    await editObject(client, { kind, namespace, name: owner }, ({ spec }) => {
      if (spec?.storage) spec.storage.copies = copies;
    });
  }
  await editObject(client, { kind: kinds.PersistentVolumeClaim, namespace, name }, (latest) => {
    metaOf(latest).annotations[COPIES_ANNOTATION] = String(copies);
  });
}

async function warnOfSiblings(client: BerthClient, name: NamespacedName, wanted: number): Promise<void> {
  const { namespace } = name;
  const [pods, all] = await Promise.all([client.list(kinds.Pod, { namespace }), listCopies(client, namespace)]);
  const groups = pods.map((pod) => (pod.spec ? claimKeysOf(metaOf(pod), pod.spec) : []));
  const shared = new Set(groups.filter((keys) => keys.includes(keyOf(name))).flat());
  for (const { claim, wanted: fewer } of all) {
    if (claim === keyOf(name) || !shared.has(claim) || fewer >= wanted) continue;
    console.error(`warning: ${claim} shares a pod with it, and has ${fewer} of ${wanted} copies. Raise that too.`);
  }
}

/** Undefined once the volume has just these copies, all whole. */
function whatRemains(copies: VolumeCopies | undefined, wanted: number, cause: string): string | undefined {
  if (copies?.wanted !== wanted) return cause;
  const { replicas } = copies;
  if (1 + replicas.length < wanted) return cause;
  const unfinished = replicas.filter((replica) => !isWhole(replica));
  if (unfinished.length > 0) {
    return unfinished
      .map((each) => [`${each.node}: ${describeReplica(each)}`, each.message].filter(Boolean).join(': '))
      .join('; ');
  }
  return 1 + replicas.length > wanted ? 'discarding a replica' : undefined;
}

/** Why no further replica is being built, if the volume is short of copies. */
function obstacleOf(copies: VolumeCopies | undefined, wanted: number): string {
  const isShort = copies?.wanted === wanted && 1 + copies.replicas.length < wanted;
  return isShort && copies.replicas.every(isWhole) ? copies.message : '';
}

/** Progress is never stored, so there is nothing to watch. */
async function waitUntilWhole(client: BerthClient, name: NamespacedName, wanted: number, timeout = 0): Promise<void> {
  const progress = createProgressPrinter();
  let remains: string | undefined = '';
  let blockedPolls = 0;
  await withDeadline(timeout, async (signal) => {
    for (let retries = 0; !signal.aborted; await sleep(POLL_MS, signal)) {
      try {
        const claim = await fetchObject(client, kinds.PersistentVolumeClaim, name);
        const copies = await copiesOfClaim(client, name);
        remains = whatRemains(copies, wanted, claimHealth(claim).why);
        blockedPolls = obstacleOf(copies, wanted) ? blockedPolls + 1 : 0;
        retries = 0;
      } catch (error) {
        tolerateDisconnect(error, ++retries);
      }
      if (remains === undefined) return;
      if (blockedPolls === BLOCKED_POLLS) refuse(`${name.name} is short of copies, and Berth keeps trying: ${remains}`);
      if (remains) progress.show(name.name, remains);
    }
    throw new BerthError(
      'DeadlineExceeded',
      `stopped waiting for ${name.name}, which goes on${remains && `: ${remains}`}`,
    );
  }).finally(progress.end);
}

export async function setCopies(
  client: BerthClient,
  name: NamespacedName,
  wanted: number,
  { detach, timeout }: CopiesOptions,
): Promise<void> {
  const claim = await fetchObject(client, kinds.PersistentVolumeClaim, name);
  if (wanted > 1) await checkReplicable(client, claim);
  // A server of 0.1 would store the annotation and ignore it. It fails this call.
  await warnOfSiblings(client, name, wanted);
  await ask(client, claim, wanted);
  const outcome = `${wanted} ${wanted === 1 ? 'copy' : 'copies'}`;
  if (detach || !claim.spec?.volumeName) return console.log(`persistentvolumeclaim/${name.name} is to have ${outcome}`);
  await waitUntilWhole(client, name, wanted, timeout);
  console.log(`persistentvolumeclaim/${name.name} has ${outcome}`);
}
