import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { formatPromise, PROMISE_ANNOTATION, selectedNodeOf } from '../../../libs/client/kubernetes/local-disks.ts';
import { pathOf } from '../../../libs/client/kubernetes/objects.ts';
import type { WatchedClaim } from '../../../libs/client/kubernetes/storage-watchers.ts';
import { type DiskAllocation, diskAllocationOf } from '../../../libs/decisions/placement/disks/inventory.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { fitDisks } from '../../../libs/decisions/placement/disks/search.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Books } from './disk-cache.ts';
import { describeMisfit } from './node-filter.ts';

/** The driver gives up after 10 s. */
const PATIENCE_MS = 2_000;
const TRIES_MAX = 3;

const promiseOn = (claim: WatchedClaim | undefined): string | undefined =>
  claim?.metadata?.annotations[PROMISE_ANNOTATION];

/** Only on the version that was judged, so that two replicas cannot promise different things. */
async function annotate({ client }: Books, claim: WatchedClaim, promise: string | null): Promise<void> {
  const metadata = { resourceVersion: metaOf(claim).resourceVersion, annotations: { [PROMISE_ANNOTATION]: promise } };
  await client.call('PATCH', pathOf('persistentvolumeclaims', keyOf(metaOf(claim))), { body: { metadata } });
}

function whyUnreserved({ ledger, policy }: Books, key: string, node: string): BerthError {
  const request = ledger.requestOf(userOfClaim(key));
  const fit = fitDisks(request, ledger.spaceOn(node), policy.strategy);
  if (fit.fits) return new BerthError('FailedPrecondition', 'the claim asks for no local storage');
  const isShort = fit.reason.startsWith('Insufficient') || fit.reason === 'NoVolumeGroup';
  const message = describeMisfit(request, fit);
  return isShort
    ? new BerthError('ResourceExhausted', `Insufficient storage on ${node} (${message})`)
    : new BerthError('FailedPrecondition', message);
}

function unitOfBound({ ledger }: Books, claim: WatchedClaim, node: string): DiskAllocation | undefined {
  const volume = ledger.storageIndex.volumeOf(claim);
  const unit = volume && diskAllocationOf(volume);
  if (volume === undefined || unit === undefined) return undefined;
  if (unit.node !== node) throw new BerthError('FailedPrecondition', `the claim's volume is on ${unit.node}`);
  const lacking = ledger.spaceOn(node).growth.get(metaOf(volume).name);
  if (lacking) throw new BerthError('ResourceExhausted', `Insufficient storage on ${node} to grow the volume`);
  return unit;
}

async function allocate(books: Books, key: string, node: string): Promise<DiskAllocation> {
  let outdated: WatchedClaim | undefined;
  for (let tries = 1; ; tries++) {
    // The driver may have heard of the selection before we have.
    const claim = await books.patiently(
      PATIENCE_MS,
      () => books.storage.claims.items.get(key),
      (seen) => seen !== outdated && (selectedNodeOf(seen) === node || Boolean(seen?.spec?.volumeName)),
    );
    if (claim === undefined) throw new BerthError('NotFound', 'there is no such claim');
    const existing = unitOfBound(books, claim, node);
    if (existing) return existing;
    if (selectedNodeOf(claim) !== node) throw new BerthError('FailedPrecondition', 'that is not its selected node');
    const unit = books.disks.reserveSelected(claim);
    if (unit === undefined) throw whyUnreserved(books, key, node);
    try {
      if (promiseOn(claim) !== formatPromise(unit)) await annotate(books, claim, formatPromise(unit));
      return unit;
    } catch (error) {
      if (!hasCode(error, 'Aborted') || tries === TRIES_MAX) {
        throw new BerthError('Unavailable', 'the allocation could not be stored on the claim', { cause: error });
      }
      outdated = claim;
    }
  }
}

/** open-local's driver asks this before it makes a volume. The answer is on the claim before it is given. */
export async function provision(books: Books, key: string, node: string): Promise<object> {
  const { type, pool } = await allocate(books, key, node);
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

/** A promise is void once the claim has lost its node. Left there, it could be believed after a restart. */
export function withdrawVoidPromises(term: Term, books: Books): void {
  const { claims } = books.storage;
  const isVoid = (claim: WatchedClaim | undefined): claim is WatchedClaim =>
    promiseOn(claim) !== undefined && !selectedNodeOf(claim) && !claim?.spec?.volumeName;
  const queue = createTaskQueue({
    log: term.log,
    async handle(key) {
      const claim = claims.items.get(key);
      if (isVoid(claim)) await annotate(books, claim, null);
    },
  });
  for (const [key, claim] of claims.items) if (isVoid(claim)) queue.add(key);
  claims.onChange((key, claim) => isVoid(claim) && queue.add(key));
  term.addRunnable('void-promises', queue);
}
