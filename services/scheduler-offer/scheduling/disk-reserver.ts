import type { MessageInitShape } from '@bufbuild/protobuf';
import { DiskService, type PodOnNodeSchema, type ReserveResponse } from '../../../gen/berth/internal/v1/disks_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Assignment } from '../../../libs/decisions/placement/assignment/assign.ts';
import { toDiskAllocation } from '../../../libs/decisions/placement/disks/inventory.ts';
import { gangOf } from '../../../libs/decisions/placement/pod.ts';
import type { Scheduler } from '../../../libs/decisions/placement/scheduler.ts';
import { splitKey } from '../../../libs/model/resources/metadata.ts';
import {
  claimNameOf,
  inlineVolumeName,
  isPersistent,
  usesDisks,
  volumeNameFor,
} from '../../../libs/model/volumes/claims.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { type Channel, createClient } from '../../../libs/transport/rpc/client.ts';

const CALL = { timeoutMs: 2_000 };
/** After storage-extender fails to answer, binds go straight to pod-source for this long. */
const BYPASS_MS = 5_000;

/** Reserves with storage-extender what the scheduler has chosen, so that its other callers leave that room alone. */
export interface DiskReserver {
  /** The binds that must not be sent, with the reason. Undefined when none of them needs a reservation. */
  reserve(binds: readonly Assignment[]): Promise<Map<Assignment, string>> | undefined;
  release(binds: readonly Assignment[]): void;
}

export function createDiskReserver(
  term: Term,
  { extender, scheduler, onChange }: { extender: Channel; scheduler: Scheduler; onChange(): void },
): DiskReserver {
  const client = createClient(DiskService, extender);
  const { state } = scheduler;
  let bypassUntilMs = 0;
  let refusedCalls = 0;

  function describe({ pod, node }: Assignment): MessageInitShape<typeof PodOnNodeSchema> {
    const volumes = pod.spec.volumes
      .filter(isPersistent)
      .map((volume) =>
        volume.csi
          ? volume
          : { name: volume.name, persistentVolumeClaim: { claimName: claimNameOf(splitKey(pod.key).name, volume) } },
      );
    return { node, pod: { key: pod.key, uid: pod.uid, volumes, binpack: state.strategyFor(pod) === 'binpack' } };
  }

  /** Counts other callers' reservations for as long as they can last, or the same node would be chosen again. */
  async function avoid({ obstacles, lifetimeMs }: ReserveResponse): Promise<void> {
    const holder = `obstacles ${++refusedCalls}`;
    for (const { id, allocation } of obstacles) {
      const [uid = '', inline] = id.split('/');
      const isStored = state.disks.storageIndex.volumes.has(
        inline ? inlineVolumeName(uid, inline) : volumeNameFor(uid),
      );
      if (allocation && !isStored) state.disks.hold(holder, [{ id, ...toDiskAllocation(allocation) }]);
    }
    await sleep(lifetimeMs, term.signal);
    state.disks.release(holder);
    scheduler.noteChange();
    onChange();
  }

  function release(binds: readonly Assignment[]): void {
    const podUids = binds.filter(({ pod }) => usesDisks(pod.spec)).map(({ pod }) => pod.uid);
    // A release that is lost only makes the reservation last until it expires.
    if (podUids.length > 0) client.release({ podUids }, CALL).catch(() => {});
  }

  async function reserve(
    binds: readonly Assignment[],
    asking: readonly Assignment[],
  ): Promise<Map<Assignment, string>> {
    const refused = new Map<Assignment, string>();
    try {
      const response = await client.reserve({ pods: asking.map(describe) }, CALL);
      for (const [index, { reason, message }] of response.verdicts.entries()) {
        const assignment = asking[index];
        if (reason && assignment) refused.set(assignment, message);
      }
      if (response.obstacles.length > 0) void avoid(response);
    } catch (error) {
      // Reservations are advice, and pod-source has the last word, so placing goes on without them.
      term.log.warn({ reason: messageOf(error) }, 'storage-extender is not answering; binding without reservations');
      bypassUntilMs = performance.now() + BYPASS_MS;
    }
    const gangs = new Map([...refused].map(([{ pod }, message]) => [gangOf(pod), message]));
    const fellows =
      refused.size === 0
        ? []
        : binds.filter(
            (assignment) => assignment.pod.spec.gang && gangs.has(gangOf(assignment.pod)) && !refused.has(assignment),
          );
    for (const assignment of fellows)
      refused.set(assignment, `another pod of its gang was refused: ${gangs.get(gangOf(assignment.pod))}`);
    release(fellows);
    return refused;
  }

  return {
    release,
    reserve(binds) {
      const asking = binds.filter(({ pod }) => usesDisks(pod.spec) && state.disks.reservationsOf(pod.uid).length > 0);
      return asking.length === 0 || performance.now() < bypassUntilMs ? undefined : reserve(binds, asking);
    },
  };
}
