import { BerthError, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { diskUserOf } from '../../../libs/client/kubernetes/local-disks.ts';
import type { KubeObject, KubePod } from '../../../libs/client/kubernetes/objects.ts';
import type { DiskUser } from '../../../libs/decisions/placement/disks/request.ts';
import { PROVISIONERS } from '../../../libs/model/volumes/classes.ts';
import type { DiskCache } from './disk-cache.ts';
import { type FilteredNodes, filterNodes, scoreNodes } from './node-filter.ts';

/** Well under kube-scheduler's timeout of 5 s. kube-scheduler places no other pod while it waits. */
const WAIT_MS = 1_500;
const AWAITING = 'AwaitingOtherPods: its room is held for pods that are being placed';
const NOT_READY = 'NotReady: the storage extender has not read the cluster yet';

type Victims = { Pods?: { UID?: string; metadata?: { uid: string } }[] | null; NumPDBViolations?: number };

/** kube-scheduler reads an envelope's keys in any case, and so do we. */
function field<Value>(envelope: unknown, name: string): Value | undefined {
  const entries = Object.entries(envelope ?? {});
  return entries.find(([key, value]) => value !== null && key.toLowerCase() === name.toLowerCase())?.[1];
}

function podOf(args: unknown): DiskUser {
  const pod = field<KubePod>(args, 'Pod');
  if (typeof pod?.metadata?.name !== 'string' || !pod.spec) throw new BerthError('InvalidArgument', 'it has no Pod');
  try {
    const user = diskUserOf(pod);
    return { ...user, uid: user.uid || user.key };
  } catch (cause) {
    throw new BerthError('InvalidArgument', `its Pod cannot be read: ${messageOf(cause)}`, { cause });
  }
}

function nodesOf(args: unknown): { names: string[]; objects?: KubeObject[] } {
  const objects = field<{ items: KubeObject[] | null }>(args, 'Nodes')?.items ?? undefined;
  const given = field<string[]>(args, 'NodeNames');
  const names = given ?? (Array.isArray(objects) ? objects.map((node) => node?.metadata?.name) : undefined);
  if (Array.isArray(names) && names.every((name) => typeof name === 'string')) {
    return given ? { names } : { names, objects };
  }
  throw new BerthError('InvalidArgument', 'it has neither a list of NodeNames nor Nodes');
}

const mayUseDisks = ({ spec }: DiskUser): boolean =>
  spec.volumes.some(({ csi }) => csi === undefined || PROVISIONERS.includes(csi.driver));

/**
 * Filters the nodes, and holds the pod's space on those that pass. A refused pod waits for the cluster's next event,
 * which may be minutes away. So a refusal that may soon be untrue is delayed: holds end within moments, and our watch
 * of a new claim may lag kube-scheduler's.
 */
async function filterAndHold(cache: DiskCache, pod: DiskUser, nodes: readonly string[]): Promise<FilteredNodes> {
  cache.holds.release(pod.uid);
  const attempt = (): FilteredNodes => {
    const result = filterNodes(cache, pod, nodes);
    const { request, passed } = result;
    if (request.needs.length > 0 && passed.size > 0) cache.holds.add(pod.uid, request.needs, passed);
    return result;
  };
  const isFinal = ({ request, passed, awaiting }: FilteredNodes): boolean =>
    passed.size > 0 || (awaiting.length === 0 && request.fault === undefined);
  return cache.waitUntil(WAIT_MS, attempt, isFinal);
}

/** With `ignorable`, an Error makes kube-scheduler skip the filter. So "not ready" is reported for each node. */
export async function filter(args: unknown, cache: DiskCache | undefined): Promise<object> {
  const [pod, { names, objects }] = [podOf(args), nodesOf(args)];
  const isOurs = mayUseDisks(pod);
  const result = isOurs && cache ? await filterAndHold(cache, pod, names) : undefined;
  const passes = (name: string): boolean => result?.passed.has(name) ?? !isOurs;
  const failed = result ? result.awaiting.map((name) => [name, AWAITING]) : [];
  return {
    ...(objects
      ? { Nodes: { metadata: {}, items: objects.filter(({ metadata }) => passes(metadata.name)) } }
      : { NodeNames: names.filter(passes) }),
    FailedNodes: Object.fromEntries(failed),
    FailedAndUnresolvableNodes: Object.fromEntries(
      result?.refused ?? (isOurs ? names.map((name) => [name, NOT_READY]) : []),
    ),
    Error: '',
  };
}

export function prioritize(args: unknown, cache: DiskCache | undefined): object {
  const [pod, { names }] = [podOf(args), nodesOf(args)];
  const scores = cache ? scoreNodes(cache, pod, names) : [];
  return names.map((name, index) => ({ Host: name, Score: scores[index] ?? 0 }));
}

/** Keeps the nodes on which the pod could get its storage, so that nothing is evicted in vain. */
export function preempt(args: unknown, cache: DiskCache | undefined): object {
  const pod = podOf(args);
  const byNode = field<object>(args, 'NodeNameToMetaVictims') ?? field<object>(args, 'NodeNameToVictims') ?? {};
  const isOurs = mayUseDisks(pod);
  const result = isOurs && cache ? filterNodes(cache, pod, Object.keys(byNode)) : undefined;
  const refused = new Set(result?.refused.map(([node]) => node) ?? (isOurs ? Object.keys(byNode) : []));
  const kept = Object.entries(byNode)
    .filter(([node]) => !refused.has(node))
    .map(([node, victims]) => {
      const pods = field<Victims['Pods']>(victims, 'Pods') ?? [];
      const Pods = pods.map((each) => ({ UID: field(each, 'UID') ?? each.metadata?.uid }));
      return [node, { Pods, NumPDBViolations: field(victims, 'NumPDBViolations') ?? 0 }];
    });
  return { NodeNameToMetaVictims: Object.fromEntries(kept) };
}
