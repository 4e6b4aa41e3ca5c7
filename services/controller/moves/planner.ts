import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import { type DiskLedger, reservationsFor } from '../../../libs/placement/disks/ledger.ts';
import { requestFor } from '../../../libs/placement/disks/request.ts';
import { type Choice, fitDisks } from '../../../libs/placement/disks/search.ts';
import { freeIn } from '../../../libs/placement/disks/space.ts';
import { explainMisfit } from '../../../libs/placement/disks/wording.ts';
import { describeVerdict, judgeNodes } from '../../../libs/placement/explain.ts';
import { Fleet } from '../../../libs/placement/fleet.ts';
import { type PlacementNode, toPlacementNode } from '../../../libs/placement/node.ts';
import { type PlacementPod, prioritiesFrom } from '../../../libs/placement/pod.ts';
import { toPlacementPod } from '../../../libs/placement/pod-record.ts';
import { holdsRoom, type PodRecord } from '../../../libs/pods/pod-record.ts';
import { kinds } from '../../../libs/resources/kinds.ts';
import { metaOf } from '../../../libs/resources/metadata.ts';
import { isSimulated } from '../../../libs/resources/simulated.ts';
import { isPersistent } from '../../../libs/volumes/claims.ts';
import { shapeOfCopy } from '../../../libs/volumes/moves.ts';
import type { ControllerContext } from '../context.ts';
import { isSilent } from '../nodes/node-status.ts';
import { type Blocker, type Group, podsUsing, type StorageView } from './group.ts';

const REASONS_SHOWN = 3;

/** Chooses where groups go, on a scratch copy of the cluster. Each choice is charged, so the next one sees it. */
export type Planner = (group: Group, wanted?: string) => Blocker | { readonly destination: string };

interface Candidate {
  readonly node: string;
  readonly choices: readonly Choice[];
  readonly freeBytes: number;
}

function whyClosed({ cordoned, offering, attributes }: PlacementNode): string | undefined {
  if (isSimulated(attributes)) return 'is simulated';
  return offering ? (cordoned && 'is cordoned') || undefined : 'is not ready';
}

/** `underWay` are the moves that have a destination, whose pods are counted there already. */
export function createPlanner(
  { informer, pods }: Pick<ControllerContext, 'informer' | 'pods'>,
  { ledger, view, underWay }: { ledger: DiskLedger; view: StorageView; underWay: readonly VolumeMove[] },
): Planner {
  const disks = ledger.clone();
  const fleet = new Fleet('spread', { disks });
  const priorities = prioritiesFrom(informer(kinds.PriorityClass).items.values());
  const describe = (pod: PodRecord): PlacementPod => toPlacementPod(pod, priorities, Date.now());
  /** The pod as it would be if its volumes did not tie it down. */
  const untied = (pod: PodRecord): PlacementPod =>
    describe({ ...pod, spec: { ...pod.spec, volumes: pod.spec.volumes.filter((each) => !isPersistent(each)) } });

  for (const node of informer(kinds.Node).items.values()) {
    fleet.setNode(toPlacementNode(node, isSilent(node) ? undefined : node.status));
  }
  for (const [name, namespace] of informer(kinds.Namespace).items) fleet.setNamespace(name, metaOf(namespace).labels);
  for (const pod of pods.pods.values()) if (holdsRoom(pod)) fleet.place(describe(pod), pod.node);
  for (const { status } of underWay) {
    const volumes = status?.volumes.flatMap(({ name }) => view.catalogue.volumes.get(name) ?? []) ?? [];
    for (const pod of podsUsing(volumes, view)) fleet.place(untied(pod), status?.destination ?? '');
  }

  function judge(group: Group, node: PlacementNode, objections: ReadonlyMap<string, string>): Candidate | string {
    const objection = whyClosed(node) ?? objections.get(node.name);
    if (objection) return `${node.name} ${objection}`;
    const space = disks.spaceOn(node.name);
    const shapes = group.volumes.map((volume) => shapeOfCopy(volume, view.catalogue));
    const request = requestFor(...shapes.map((shape) => ({ ...shape, name: shape.id, spdk: space.spdk })));
    const fit = fitDisks(request, space, 'spread');
    if (!fit.fits) return `${node.name} ${explainMisfit(request, space, fit).detail}`;
    const pools = space.pools.filter(({ type }) => shapes.some((shape) => shape.type === type));
    return { node: node.name, choices: fit.choices, freeBytes: pools.reduce((sum, pool) => sum + freeIn(pool), 0) };
  }

  return (group, wanted) => {
    if (wanted === group.node) return { blocker: `it is already on ${wanted}` };
    if (wanted && !fleet.hosts.has(wanted)) return { blocker: `there is no node ${wanted}` };
    const source = fleet.hosts.get(group.node)?.node;
    if (!source?.offering) return { blocker: `${group.node} is silent, and it has the only copy` };
    if (whyClosed(source) === 'is simulated') return { blocker: `${group.node} is simulated, and holds no data` };
    const moving = group.pods.map(untied);
    const objections = new Map<string, string>();
    for (const verdict of moving.flatMap((pod) => judgeNodes(fleet, pod))) {
      if (verdict.misses.length > 0) objections.set(verdict.node, describeVerdict(verdict));
    }
    const judged = [...fleet.hosts.keys()]
      .filter((name) => (wanted ? name === wanted : name !== group.node))
      .sort()
      .flatMap((name) => fleet.hosts.get(name)?.node ?? [])
      .map((node) => judge(group, node, objections));
    const [best] = judged.filter((each) => typeof each !== 'string').sort((a, b) => b.freeBytes - a.freeBytes);
    if (best === undefined) {
      const more = judged.length > REASONS_SHOWN ? [`and ${judged.length - REASONS_SHOWN} more`] : [];
      const reasons = [...judged.slice(0, REASONS_SHOWN), ...more].join('; ') || 'there is no other';
      return { blocker: wanted ? reasons : `no node can take it: ${reasons}` };
    }
    disks.hold('planned', reservationsFor(best.node, best.choices));
    for (const pod of moving) fleet.place(pod, best.node);
    return { destination: best.node };
  };
}
