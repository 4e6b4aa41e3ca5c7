import type { Node } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { BerthError, type ErrorCode } from '../../../../libs/basics/errors/berth-error.ts';
import type { KubeClient } from '../../../../libs/client/kubernetes/client.ts';
import { selectedNodeOf } from '../../../../libs/client/kubernetes/local-disks.ts';
import { pathOf } from '../../../../libs/client/kubernetes/objects.ts';
import type { WatchedClaim } from '../../../../libs/client/kubernetes/storage-watchers.ts';
import { matchesNodeTerm } from '../../../../libs/decisions/placement/constraints/eligibility.ts';
import { attributesOf } from '../../../../libs/decisions/placement/node.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { requestedBytes, SELECTED_NODE_ANNOTATION } from '../../../../libs/model/volumes/claims.ts';
import { isBound, topologyOf, type VolumeTopology, type WaitingClaim } from './volume-resolver.ts';
import type { ClusterWatchers } from './watchers.ts';

/** As long as kube-scheduler waits. */
const PROVISIONING_MAX_MS = 600_000;

/** A claim, with the volume that it is to have, or none if one is to be made. */
export interface ClaimBinding {
  readonly claim: WatchedClaim;
  readonly volume: PersistentVolume | undefined;
}

function isAccessibleFrom(topology: VolumeTopology, node: Node): boolean {
  const subject = { name: metaOf(node).name, attributes: attributesOf(node), taints: [] };
  return topology === undefined || topology.some((term) => matchesNodeTerm(term, subject));
}

/** Matches each claim with the smallest suitable volume on the node, or says which claim has none. */
export function matchClaims(waiting: readonly WaitingClaim[], node: Node): ClaimBinding[] | string {
  const bindings: ClaimBinding[] = [];
  const smallestFirst = waiting.toSorted((a, b) => requestedBytes(a.claim.spec) - requestedBytes(b.claim.spec));
  for (const { claim, candidates, provisionable } of smallestFirst) {
    const volume = candidates.find(
      (each) => isAccessibleFrom(topologyOf(each), node) && !bindings.some((binding) => binding.volume === each),
    );
    if (!volume && !isAccessibleFrom(provisionable, node)) return `it has no volume for claim ${metaOf(claim).name}`;
    bindings.push({ claim, volume });
  }
  return bindings;
}

/** Each write names the version that the match was made from, so it cannot overwrite another scheduler's choice. */
export async function askForVolume(client: KubeClient, { claim, volume }: ClaimBinding, node: string): Promise<void> {
  const { namespace, name, uid, resourceVersion } = metaOf(claim);
  if (volume && !volume.spec?.claimRef) {
    const annotations = { 'pv.kubernetes.io/bound-by-controller': 'yes' };
    const claimRef = { apiVersion: 'v1', kind: 'PersistentVolumeClaim', namespace, name, uid };
    const body = { metadata: { resourceVersion: metaOf(volume).resourceVersion, annotations }, spec: { claimRef } };
    await client.call('PATCH', `/api/v1/persistentvolumes/${encodeURIComponent(metaOf(volume).name)}`, { body });
  } else if (!volume && selectedNodeOf(claim) !== node) {
    const body = { metadata: { resourceVersion, annotations: { [SELECTED_NODE_ANNOTATION]: node } } };
    await client.call('PATCH', pathOf('persistentvolumeclaims', keyOf(metaOf(claim))), { body });
  }
}

function isDone(binding: ClaimBinding, node: Node, { claims, volumes }: ClusterWatchers): boolean {
  const { claim: asked, volume: chosen } = binding;
  const { name, uid, resourceVersion } = metaOf(asked);
  const fail = (why: string, code: ErrorCode = 'Aborted'): never => {
    throw new BerthError(code, `claim ${name} ${why}`);
  };
  const claim = claims.items.get(keyOf(metaOf(asked)));
  if (claim === undefined || metaOf(claim).uid !== uid) return fail('was deleted');
  const volume = isBound(claim) ? volumes.items.get(claim.spec?.volumeName ?? '') : undefined;
  if (volume) return isAccessibleFrom(topologyOf(volume), node) || fail('was given a volume elsewhere');
  // Taking the annotation off is how a provisioner asks for another node.
  const isTurnedDown = metaOf(claim).resourceVersion !== resourceVersion && selectedNodeOf(claim) !== metaOf(node).name;
  if (!chosen && isTurnedDown) return fail('could not be provisioned there', 'FailedPrecondition');
  return chosen !== undefined && !volumes.items.has(metaOf(chosen).name) && fail('lost the volume chosen for it');
}

/** Resolves once every claim is bound, or `signal` aborts. Fails as FailedPrecondition if the node is turned down. */
export async function untilBound(
  bindings: readonly ClaimBinding[],
  { node, watchers, signal }: { node: Node; watchers: ClusterWatchers; signal: AbortSignal },
): Promise<void> {
  const wakeup = createWakeup();
  const waiting = createScope(signal);
  const keys = bindings.map(({ claim }) => keyOf(metaOf(claim)));
  watchers.claims.onChange((key) => keys.includes(key) && wakeup.notify(), waiting.signal);
  watchers.volumes.onChange((_name, next, previous) => {
    const claim = (next ?? previous)?.spec?.claimRef;
    if (claim && keys.includes(keyOf(claim))) wakeup.notify();
  }, waiting.signal);
  const deadlineMs = performance.now() + PROVISIONING_MAX_MS;
  try {
    while (!signal.aborted && bindings.map((binding) => isDone(binding, node, watchers)).includes(false)) {
      if (performance.now() > deadlineMs) throw new BerthError('DeadlineExceeded', 'its claims were not bound in time');
      await wakeup.wait(signal, deadlineMs - performance.now());
    }
  } finally {
    waiting.abort();
  }
}
