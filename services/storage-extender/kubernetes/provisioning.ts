import { BerthError, hasCode, refuse } from '../../../libs/basics/errors/berth-error.ts';
import {
  ALLOCATION_ANNOTATION,
  formatAllocation,
  selectedNodeOf,
} from '../../../libs/client/kubernetes/local-disks.ts';
import { pathOf } from '../../../libs/client/kubernetes/objects.ts';
import type { WatchedClaim } from '../../../libs/client/kubernetes/storage-watchers.ts';
import { type DiskAllocation, diskAllocationOf } from '../../../libs/decisions/placement/disks/inventory.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { fitDisks } from '../../../libs/decisions/placement/disks/search.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { DiskCache } from './disk-cache.ts';
import { describeMisfit } from './node-filter.ts';

/** The driver gives up after 10 s. */
const WAIT_MS = 2_000;
const TRIES_MAX = 3;

const annotationOn = (claim: WatchedClaim | undefined): string | undefined =>
  claim?.metadata?.annotations[ALLOCATION_ANNOTATION];

/** The patch names the claim's version, so that two replicas cannot store different allocations. */
async function annotate({ client }: DiskCache, claim: WatchedClaim, annotation: string | null): Promise<void> {
  const { resourceVersion } = metaOf(claim);
  const metadata = { resourceVersion, annotations: { [ALLOCATION_ANNOTATION]: annotation } };
  await client.call('PATCH', pathOf('persistentvolumeclaims', keyOf(metaOf(claim))), { body: { metadata } });
}

function whyUnreserved({ ledger, policy }: DiskCache, key: string, node: string): BerthError {
  const request = ledger.requestOf(userOfClaim(key));
  const fit = fitDisks(request, ledger.spaceOn(node), policy.strategy);
  if (fit.fits) return new BerthError('FailedPrecondition', 'the claim asks for no local storage');
  const isShort = fit.reason.startsWith('Insufficient') || fit.reason === 'NoVolumeGroup';
  const message = describeMisfit(request, fit);
  return isShort
    ? new BerthError('ResourceExhausted', `Insufficient storage on ${node} (${message})`)
    : new BerthError('FailedPrecondition', message);
}

function allocationOfBound({ ledger }: DiskCache, claim: WatchedClaim, node: string): DiskAllocation | undefined {
  const volume = ledger.storageIndex.volumeOf(claim);
  const allocation = volume && diskAllocationOf(volume);
  if (volume === undefined || allocation === undefined) return undefined;
  if (allocation.node !== node) refuse(`the claim's volume is on ${allocation.node}`);
  const lacking = ledger.spaceOn(node).growth.get(metaOf(volume).name);
  if (lacking) throw new BerthError('ResourceExhausted', `Insufficient storage on ${node} to grow the volume`);
  return allocation;
}

async function allocate(cache: DiskCache, key: string, node: string): Promise<DiskAllocation> {
  let outdated: WatchedClaim | undefined;
  for (let tries = 1; ; tries++) {
    // The driver may have seen the claim's selected node before our watch has.
    const claim = await cache.waitUntil(
      WAIT_MS,
      () => cache.storage.claims.items.get(key),
      (seen) => seen !== outdated && (selectedNodeOf(seen) === node || Boolean(seen?.spec?.volumeName)),
    );
    if (claim === undefined) throw new BerthError('NotFound', 'there is no such claim');
    const existing = allocationOfBound(cache, claim, node);
    if (existing) return existing;
    if (selectedNodeOf(claim) !== node) refuse('that is not its selected node');
    const allocation = cache.disks.reserveSelected(claim);
    if (allocation === undefined) throw whyUnreserved(cache, key, node);
    try {
      const annotation = formatAllocation(allocation);
      if (annotationOn(claim) !== annotation) await annotate(cache, claim, annotation);
      return allocation;
    } catch (error) {
      if (!hasCode(error, 'Aborted') || tries === TRIES_MAX) {
        throw new BerthError('Unavailable', 'the allocation could not be stored on the claim', { cause: error });
      }
      outdated = claim;
    }
  }
}

/** Answers open-local's driver, which asks where to make a volume. The answer is stored on the claim first. */
export async function provision(cache: DiskCache, key: string, node: string): Promise<object> {
  const { type, pool } = await allocate(cache, key, node);
  const poolIf = (wanted: string): string => (type === wanted ? pool : '');
  return {
    node,
    vgName: poolIf('LVM'),
    disk: poolIf('MountPoint'),
    device: poolIf('Device'),
    volumeType: type,
    persistentVolumeClaim: key,
  };
}

/** Removes the allocation annotation from claims that have lost their node. A restart might otherwise trust it. */
export function removeStaleAllocations(term: Term, cache: DiskCache): void {
  const { claims } = cache.storage;
  const isStale = (claim: WatchedClaim | undefined): claim is WatchedClaim =>
    annotationOn(claim) !== undefined && !selectedNodeOf(claim) && !claim?.spec?.volumeName;
  const queue = createTaskQueue({
    log: term.log,
    async handle(key) {
      const claim = claims.items.get(key);
      if (isStale(claim)) await annotate(cache, claim, null);
    },
  });
  for (const [key, claim] of claims.items) if (isStale(claim)) queue.add(key);
  claims.onChange((key, claim) => isStale(claim) && queue.add(key));
  term.addRunnable('void-promises', queue);
}
