import type { MessageInitShape } from '@bufbuild/protobuf';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import type {
  FailoverVolumeRequest,
  FailoverVolumeResponseSchema,
} from '../../../../gen/berth/v1/volume_service_pb.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { BerthError, hasCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { holderOf } from '../../../../libs/decisions/placement/disks/storage-index.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { fenceOf, withFence } from '../../../../libs/model/volumes/failover.ts';
import { defineIndex } from '../../../../libs/transport/feed/indexes.ts';
import { createTaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { addReplicas } from './add-replicas.ts';
import { planRequest } from './failover-request.ts';
import { type GroupChange, newFence, raising } from './failover-writes.ts';
import { planGroup } from './group-plan.ts';
import { type GroupMemory, observeGroup, type ReplicaContext } from './observe-group.ts';
import type { ReplicaGroup, VolumeEvent } from './replica-group.ts';
import { scrubEvents } from './replica-status.ts';
import { groupKeyOf } from './replication-spec.ts';
import { trackReportedNodes } from './reported-nodes.ts';
import { freeSpentCopies, noteWipingWait } from './spent-copies.ts';
import { concernsReplicas, watchGroups } from './triggers.ts';

const NAME = 'replicas';
const WORKERS = 256;
const ATTEMPTS_MAX = 10;

export type BeginFailover = (
  request: FailoverVolumeRequest,
) => Promise<MessageInitShape<typeof FailoverVolumeResponseSchema>>;

const namesInGroup = defineIndex((volume: PersistentVolume) => [groupKeyOf(volume)]);
const isWiping = ({ status }: PersistentVolume): boolean => status?.phase === 'Wiping';

/** Keeps each group of volumes' replicas as asked, and fails it over. Only pod-source commits a replica's space. */
export function startReplicaController(term: Term, given: Omit<ReplicaContext, 'term' | 'reported'>): BeginFailover {
  const context: ReplicaContext = { ...given, term: term.id, reported: trackReportedNodes(given, given.epochStart) };
  const { storageIndex } = context.view;
  const volumes = context.informer(kinds.PersistentVolume);
  const log = term.log.child({ controller: NAME });
  const memories = new Map<string, GroupMemory>();

  const volumesIn = (key: string): PersistentVolume[] =>
    namesInGroup(volumes, key)
      .sort()
      .flatMap((name) => storageIndex.volumes.get(name) ?? []);

  function observe(key: string): { group: ReplicaGroup; memory: GroupMemory } {
    const members = volumesIn(key).filter((volume) => !isWiping(volume) && concernsReplicas(context, volume));
    const memory = getOrAdd(memories, key, () => ({ sinceMs: new Map(), scrubs: new Map() }));
    if (members.length === 0) memories.delete(key);
    return { group: observeGroup(context, members, memory), memory };
  }

  function record({ volume, ...event }: VolumeEvent): void {
    context.record(storageIndex.claims.get(holderOf(volume) ?? '') ?? volume, event);
  }

  async function apply({ transactions, events = [] }: GroupChange): Promise<void> {
    if (!(await context.commit(transactions))) throw new BerthError('Aborted', 'its volumes or pods changed meanwhile');
    events.forEach(record);
  }

  function noteScrubs({ members }: ReplicaGroup, memory: GroupMemory): void {
    const { scrubs } = memory;
    members.flatMap((member) => scrubEvents(member, scrubs)).forEach(record);
    const replicas = members.flatMap((member) => member.replicas);
    memory.scrubs = new Map(replicas.map(({ id, report }) => [id, report?.scrubbedAtMs ?? scrubs.get(id) ?? 0]));
  }

  async function reconcile(key: string): Promise<void> {
    await context.reported.refresh(volumesIn(key)[0]?.spec?.allocation?.node ?? '');
    const freed = volumesIn(key).map((volume) => freeSpentCopies(context, volume));
    if (freed.some((writes) => writes.length > 0)) return apply({ transactions: freed });
    const wiping = volumesIn(key).filter(isWiping);
    const { group, memory } = observe(key);
    noteScrubs(group, memory);
    const { addition, recheckMs, transactions, events } = planGroup(context, group, memory);
    if (addition === undefined) memory.refusal = undefined;
    else if (performance.now() >= (memory.refusal?.retryAtMs ?? 0)) additions.add(key);
    if (recheckMs !== undefined) groups.addAfter(key, recheckMs);
    await apply({
      transactions: [...transactions, ...wiping.map((volume) => noteWipingWait(context, volume))],
      events,
    });
  }

  async function add(key: string): Promise<void> {
    const { group, memory } = observe(key);
    const { addition } = planGroup(context, group, memory);
    if (addition === undefined || performance.now() < (memory.refusal?.retryAtMs ?? 0)) return;
    const result = await addReplicas(context, group, addition);
    const causes = [...addition.leaving.values()].join(', and ');
    if ('refusal' in result) {
      const message = `${causes ? `${causes}, and its replica cannot be replaced` : 'it lacks a replica'}: ${result.refusal}`;
      memory.refusal = { message, retryAtMs: performance.now() + context.settings.volumeRetry };
      return groups.add(key);
    }
    memory.refusal = undefined;
    const message = `building a replica on ${result.node}${causes && `, since ${causes}`}`;
    for (const volume of addition.volumes) record({ volume, type: 'Normal', reason: 'ReplicaAdded', message });
    await volumes.catchUp();
  }

  const groups = createTaskQueue({ workers: WORKERS, log, handle: reconcile });
  // Nodes are chosen one at a time, so that each choice counts the last, and apart, so that no failover waits for one.
  const additions = createTaskQueue({ log, handle: add });
  term.addRunnable(NAME, groups);
  term.addRunnable('new replicas', additions);
  watchGroups(term, context, groups.add);

  async function failOver(request: FailoverVolumeRequest): ReturnType<BeginFailover> {
    const claim = storageIndex.claims.get(`${request.namespace || DEFAULT_NAMESPACE}/${request.claim}`);
    if (claim === undefined) throw new BerthError('NotFound', `claim ${request.claim} not found`);
    const volume = storageIndex.volumeOf(claim) ?? refuse(`claim ${request.claim} has no volume yet`);
    const { group } = observe(groupKeyOf(volume));
    const { candidate, standing, shouldMove, waitMs, warnings } = planRequest(request, volume, group);
    if (!request.dryRun && !shouldMove) {
      const base = standing ?? newFence({ node: candidate.node, requested: true, term: term.id });
      const nodeIsGone = request.nodeIsGone || (fenceOf(volume)?.nodeIsGone ?? false);
      const { transactions, events } = raising({ ...base, requested: true, nodeIsGone }, candidate, 'it was asked for');
      const others = standing
        ? []
        : group.members.filter((each) => !candidate.members.includes(each) && fenceOf(each.volume));
      const lifted = others.map((each) => putObject(withFence(each.volume, undefined)));
      await apply({ transactions: [[...transactions.flat(), ...lifted]], events });
    }
    const names = candidate.members.map((each) => metaOf(each.volume).name);
    const seconds = { ageSeconds: candidate.ageMs / 1000, waitSeconds: waitMs / 1000 };
    return { source: group.node, destination: candidate.node, volumes: names, shouldMove, warnings, ...seconds };
  }

  return async (request) => {
    const read = [kinds.PersistentVolume, kinds.PersistentVolumeClaim, kinds.Node];
    await Promise.all(read.map((kind) => context.informer(kind).catchUp()));
    for (let attempt = 1; ; attempt++) {
      try {
        return await failOver(request);
      } catch (error) {
        if (!hasCode(error, 'Aborted') || attempt === ATTEMPTS_MAX) throw error;
      }
    }
  };
}
