import { BerthError, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { diskUserOf } from '../../../libs/client/kubernetes/local-disks.ts';
import type { KubeObject, KubePod } from '../../../libs/client/kubernetes/objects.ts';
import type { DiskUser } from '../../../libs/decisions/placement/disks/request.ts';
import { PROVISIONERS } from '../../../libs/model/volumes/classes.ts';
import type { Books } from './disk-cache.ts';
import { filterNodes, scoreNodes, type Verdicts } from './node-filter.ts';

/** Well under kube-scheduler's timeout of 5 s. It places nothing else meanwhile. */
const PATIENCE_MS = 1_500;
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
 * A pod that is turned down waits for the next event in the cluster, which may be minutes away. So a "no" that may be
 * about to become a "yes" is put off: holds end within moments, and our watch of a new claim may lag kube-scheduler's.
 */
async function judge(books: Books, pod: DiskUser, nodes: readonly string[]): Promise<Verdicts> {
  books.holds.release(pod.uid);
  const look = (): Verdicts => {
    const verdicts = filterNodes(books, pod, nodes);
    const { request, plans } = verdicts;
    if (request.needs.length > 0 && plans.size > 0) books.holds.add(pod.uid, request.needs, plans);
    return verdicts;
  };
  const isFinal = ({ request, plans, awaiting }: Verdicts): boolean =>
    plans.size > 0 || (awaiting.length === 0 && request.fault === undefined);
  return books.patiently(PATIENCE_MS, look, isFinal);
}

/** With `ignorable`, an Error makes kube-scheduler skip the filter, so "not ready" is said node by node. */
export async function filter(args: unknown, books: Books | undefined): Promise<object> {
  const [pod, { names, objects }] = [podOf(args), nodesOf(args)];
  const isOurs = mayUseDisks(pod);
  const verdicts = isOurs && books ? await judge(books, pod, names) : undefined;
  const passes = (name: string): boolean => verdicts?.plans.has(name) ?? !isOurs;
  const failed = verdicts ? verdicts.awaiting.map((name) => [name, AWAITING]) : [];
  return {
    ...(objects
      ? { Nodes: { metadata: {}, items: objects.filter(({ metadata }) => passes(metadata.name)) } }
      : { NodeNames: names.filter(passes) }),
    FailedNodes: Object.fromEntries(failed),
    FailedAndUnresolvableNodes: Object.fromEntries(
      verdicts?.refused ?? (isOurs ? names.map((name) => [name, NOT_READY]) : []),
    ),
    Error: '',
  };
}

export function prioritize(args: unknown, books: Books | undefined): object {
  const [pod, { names }] = [podOf(args), nodesOf(args)];
  const scores = books ? scoreNodes(books, pod, names) : [];
  return names.map((name, index) => ({ Host: name, Score: scores[index] ?? 0 }));
}

/** Keeps the nodes on which the pod could get its storage, so that nothing is evicted in vain. */
export function preempt(args: unknown, books: Books | undefined): object {
  const pod = podOf(args);
  const byNode = field<object>(args, 'NodeNameToMetaVictims') ?? field<object>(args, 'NodeNameToVictims') ?? {};
  const candidates = Object.entries(byNode);
  const isOurs = mayUseDisks(pod);
  const verdicts = isOurs && books ? filterNodes(books, pod, Object.keys(byNode)) : undefined;
  const refused = new Set(verdicts?.refused.map(([node]) => node) ?? (isOurs ? Object.keys(byNode) : []));
  const kept = candidates
    .filter(([node]) => !refused.has(node))
    .map(([node, victims]) => {
      const pods = field<Victims['Pods']>(victims, 'Pods') ?? [];
      const Pods = pods.map((each) => ({ UID: field(each, 'UID') ?? each.metadata?.uid }));
      return [node, { Pods, NumPDBViolations: field(victims, 'NumPDBViolations') ?? 0 }];
    });
  return { NodeNameToMetaVictims: Object.fromEntries(kept) };
}
