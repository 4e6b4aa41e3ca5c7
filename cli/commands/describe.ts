import type { Command } from 'commander';
import type { Service } from '../../gen/berth/v1/network_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import type { VolumeCopies } from '../../gen/berth/v1/volume_service_pb.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { isAbout } from '../../libs/model/resources/event-subject.ts';
import {
  type AnyObject,
  DEFAULT_NAMESPACE,
  type Kind,
  kindOf,
  kinds,
  type ObjectOf,
} from '../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { hasLabels } from '../../libs/model/resources/selectors.ts';
import { isWorkload } from '../../libs/model/workloads/workload.ts';
import { withClient } from '../connection/session.ts';
import {
  fetchTargets,
  parseTargets,
  reportNothingFound,
  type ScopeOptions,
  throwIfMissing,
} from '../objects/targets.ts';
import { addAllNamespacesOption, addExamples, addNamespaceOption, addSelectorOption } from '../options/common.ts';
import { formatDescription } from '../output/description.ts';
import { inReadingOrder } from '../output/objects.ts';
import { listCopiesIfServed } from '../volumes/live-copies.ts';

/** Lists each namespace once, however many objects are described. */
function createLister<Of extends Kind>(client: BerthClient, kind: Of): (namespace: string) => Promise<ObjectOf<Of>[]> {
  const lists = new Map<string, Promise<ObjectOf<Of>[]>>();
  return (namespace) => {
    const list = lists.get(namespace) ?? client.list(kind, { namespace });
    lists.set(namespace, list);
    return list;
  };
}

/** A test for the pods that belong to the object. Undefined for a kind that has none. */
function podTestFor(object: AnyObject): ((pod: Pod) => boolean) | undefined {
  const { name, uid } = metaOf(object);
  if (isWorkload(object)) return (pod) => controllerOf(metaOf(pod))?.uid === uid;
  if (kindOf(object) === kinds.Node) return (pod) => pod.spec?.nodeName === name;
  if (kindOf(object) !== kinds.Service) return undefined;
  const selector = (object as Service).spec?.selector ?? {};
  return (pod) => Object.keys(selector).length > 0 && hasLabels(selector, metaOf(pod).labels);
}

/** Finds the copies of a claim's volume, or of a volume, with one call for all the objects. */
async function copiesFinder(client: BerthClient, objects: readonly AnyObject[], scope: ScopeOptions) {
  const has = (kind: Kind): boolean => objects.some((object) => kindOf(object) === kind);
  const namespace = has(kinds.PersistentVolume) || scope.allNamespaces ? '' : scope.namespace;
  const all =
    has(kinds.PersistentVolume) || has(kinds.PersistentVolumeClaim) ? await listCopiesIfServed(client, namespace) : [];
  const byKind = new Map<Kind, Map<string, VolumeCopies>>([
    [kinds.PersistentVolume, new Map(all.map((copies) => [copies.volume, copies]))],
    [kinds.PersistentVolumeClaim, new Map(all.map((copies) => [copies.claim, copies]))],
  ]);
  return (object: AnyObject): VolumeCopies | undefined => byKind.get(kindOf(object))?.get(keyOf(metaOf(object)));
}

async function describe(words: string[], options: ScopeOptions, command: Command): Promise<void> {
  const targets = parseTargets(words, command);
  await withClient(async (client) => {
    const { objects, missing } = await fetchTargets(client, targets, options);
    const [listPods, listEvents] = [createLister(client, kinds.Pod), createLister(client, kinds.Event)];
    const copiesOf = await copiesFinder(client, objects, options);
    for (const [index, object] of objects.entries()) {
      const { namespace } = metaOf(object);
      const belongs = podTestFor(object);
      const pods = belongs && (await listPods(namespace)).filter(belongs);
      const about = (await listEvents(namespace || DEFAULT_NAMESPACE)).filter((event) => isAbout(event, object));
      const events = inReadingOrder(about, (event) => event);
      process.stdout.write(
        `${index > 0 ? '\n' : ''}${formatDescription(object, { pods, events, copies: copiesOf(object) })}`,
      );
    }
    throwIfMissing(missing);
    if (objects.length === 0) reportNothingFound(targets, options);
  });
}

export function register(program: Command): void {
  const command = program
    .command('describe')
    .description("Show objects in full, with their pods and events. A Secret's values are never shown.")
    .argument('<what...>', 'KIND[,KIND…] [NAME…] or KIND/NAME…')
    .action(describe);
  for (const add of [addNamespaceOption, addAllNamespacesOption, addSelectorOption]) add(command);
  addExamples(command, 'berth describe deploy/web', 'berth describe pods -l app=web', 'berth describe node node-1');
}
