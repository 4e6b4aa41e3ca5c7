import { sleep } from '../../libs/basics/async/wait.ts';
import { demandOf } from '../../libs/model/pods/demand.ts';
import { isFinal } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { copiesOf } from '../../libs/model/volumes/copies.ts';
import type { Observation } from '../history.ts';
import { attempt } from '../rig/wait.ts';
import { apply, CALL, get, type Load, list, repeat, toObject } from './load.ts';
import { type Manifests, WRITER_CLAIM } from './manifests.ts';

const MIB = 2 ** 20;
const PROBE_RETRY_MS = 250;
/** A probe pod outlasts its round, so that a bind which a fault delayed still finds the pod. */
const PROBE_LIFE_MS = 15_000;

/** Scales two Deployments back and forth between fewer and more replicas than fit on the nodes. */
export function competeForCapacity(load: Load, manifests: Manifests): Promise<void> {
  let count = 0;
  return repeat(load, 1_000, (client) => {
    const [scale, fitting] = count % 2 === 0 ? [manifests.cpuHogs, 9] : [manifests.diskHogs, 6];
    const change = 2 + load.random.below(3);
    return apply(client, scale(count++ % 4 < 2 ? fitting + change : fitting - change));
  });
}

export function sendCommands(load: Load, manifests: Manifests): Promise<void> {
  let commands = 0;
  return repeat(load, 1_500, (client) => apply(client, manifests.command(`command-${++commands}`)));
}

/** Moves the writer's volume to another node, and again once that move has ended. */
export function moveVolume(load: Load): Promise<void> {
  let moves = 0;
  return repeat(load, 500, async (client) => {
    const earlier = await list(client, kinds.VolumeMove);
    if (earlier.some(({ status }) => !status?.completionTime)) return;
    const volumeName = (await get(client, kinds.PersistentVolumeClaim, WRITER_CLAIM)).spec?.volumeName;
    const metadata = { name: `move-${++moves}` };
    await apply(client, toObject({ apiVersion: 'berth/v1', kind: 'VolumeMove', metadata, spec: { volumeName } }));
    await Promise.all(
      earlier.map((move) =>
        client.resources.delete({ names: [{ kind: 'VolumeMove', name: metaOf(move).name }] }, CALL),
      ),
    );
  });
}

/** Records the bindings and disk allocations, which show a wrong bind even if the agent then refuses to run it. */
export function recordAllocations(load: Load): Promise<void> {
  const last = new Map<string, string>();
  function recordIfNew(observation: Observation): void {
    const text = JSON.stringify(observation);
    if (last.get(observation.type) !== text) load.recorder.record(observation);
    last.set(observation.type, text);
  }

  return repeat(load, 300, async (client) => {
    const pods = (await list(client, kinds.Pod)).flatMap(({ metadata, spec, status }) =>
      spec?.nodeName && !isFinal(status)
        ? [{ uid: metadata?.uid ?? '', node: spec.nodeName, milliCpu: demandOf(spec).amounts.get('cpu') ?? 0 }]
        : [],
    );
    recordIfNew({ type: 'bindings', pods });
    const diskMib: Record<string, number> = {};
    for (const { spec } of await list(client, kinds.PersistentVolume)) {
      for (const copy of [spec, ...copiesOf(spec)].map((each) => each?.allocation))
        if (copy) diskMib[copy.node] = (diskMib[copy.node] ?? 0) + Number(copy.bytes) / MIB;
    }
    recordIfNew({ type: 'allocations', diskMib });
  });
}

/** Asks every replica of `api` for a pod until it is stored, and deletes it after it has run. */
export async function placeProbe(
  load: Load,
  manifests: Manifests,
  name: string,
  nodes: readonly string[],
): Promise<void> {
  const { clients, recorder, signal } = load;
  const pod = manifests.probe(name, nodes);
  async function untilDone(call: (client: Load['clients'][number]) => Promise<unknown>): Promise<void> {
    let isDone = false;
    await Promise.all(
      clients.map(async (client) => {
        while (!isDone && !signal.aborted) {
          if (await attempt(call(client).then(() => true))) isDone = true;
          else await sleep(PROBE_RETRY_MS, signal);
        }
      }),
    );
  }

  await untilDone((client) => apply(client, pod));
  while (!recorder.hasStarted(name) && !signal.aborted) await sleep(PROBE_RETRY_MS, signal);
  await sleep(PROBE_LIFE_MS, signal);
  await untilDone(({ resources }) => resources.delete({ names: [{ kind: 'Pod', name }] }, CALL));
}
