import { create } from '@bufbuild/protobuf';
import {
  NodeDescriptionSchema,
  NodeService,
  PodReportSchema,
  type PodSnapshot,
} from '../../../gen/berth/internal/v1/node_pb.ts';
import { type PodSpec, type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { POD_NETWORK } from '../../../libs/model/network/addresses.ts';
import { isFinal, isTerminating } from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { SIMULATED_LABELS } from '../../../libs/model/resources/simulated.ts';
import { ISOLATED_PROCESS } from '../../../libs/model/tenants/namespaces.ts';
import type { SimulatedDisk } from '../../../libs/model/volumes/simulated-disk.ts';
import { nodeOfSubject, subjects } from '../../../libs/transport/bus/subjects.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import type { RunningService } from '../../../libs/transport/service/service.ts';
import { type AgentContext, joiningNode, joinNodes, PLATFORM } from '../protocol/join.ts';
import { createOfferSender, type NodeSender } from '../protocol/offers.ts';
import { createSnapshotApplier, NO_SNAPSHOT, type SnapshotApplier } from '../protocol/snapshots.ts';
import { createStatusReporter, type StatusReporter } from '../protocol/status-reporter.ts';
import { simulateCommands } from './commands.ts';
import { describeSimulatedDisks, simulateVolumes } from './disks.ts';
import { simulateReplication } from './replicas.ts';

const JOIN_BATCH = 500;
const SLOT_MS = 100;
const RUNTIMES = ['process', 'container', ISOLATED_PROCESS, POD_NETWORK];
const CAPACITY = { cpu: '32', memory: '128Gi', 'ephemeral-storage': '1Ti', pods: '110' };

interface SimulationOptions {
  readonly count: number;
  readonly heartbeatMs?: number;
  readonly disks?: readonly SimulatedDisk[];
  /** For each node in order, where they are not all alike. */
  readonly shapes?: readonly { readonly labels: Record<string, string>; readonly capacity: Record<string, string> }[];
}

interface SimulatedNode {
  readonly snapshots: SnapshotApplier;
  offer(): void;
}

function runningStatus({ containers, initContainers }: PodSpec): PodStatus {
  const now = timestamp();
  const running = { ready: true, started: true, state: { running: { startedAt: now } } };
  const finished = { ready: true, state: { terminated: { exitCode: 0, reason: 'Completed' } } };
  return create(PodStatusSchema, {
    phase: 'Running',
    startTime: now,
    conditions: [{ type: 'Ready', status: 'True', lastTransitionTime: now }],
    containerStatuses: containers.map(({ name, image, resources }) => ({ name, image, resources, ...running })),
    initContainerStatuses: initContainers.map(({ name, image, restartPolicy }) => ({
      name,
      image,
      ...(restartPolicy === 'Always' ? running : finished),
    })),
  });
}

/** Reports each pod running at once, and stopped as soon as it is deleted. */
function simulatePods(node: string, reporter: StatusReporter): (snapshot: PodSnapshot) => void {
  let reported = new Map<string, bigint>();
  return (snapshot) => {
    simulateVolumes(node, snapshot, reporter);
    const before = reported;
    reported = new Map();
    for (const pod of assemblePods(snapshot.entries)) {
      const { namespace, name, uid } = pod.metadata;
      const stopped = isTerminating(pod);
      reported.set(uid, pod.entry.revision);
      if (before.get(uid) === pod.entry.revision || (isFinal(pod.status) && !stopped)) continue;
      const status = stopped ? undefined : runningStatus(pod.spec);
      reporter.report(create(PodReportSchema, { namespace, name, uid, status, stopped }));
    }
  };
}

/** Nodes `sim-1`… that speak the real protocol and run nothing. They have no address, so no traffic is sent to them. */
export async function startSimulatedNodes(
  context: AgentContext,
  { count, heartbeatMs = 5_000, disks = [], shapes = [] }: SimulationOptions,
): Promise<RunningService> {
  const { bus, log } = context;
  const scope = createScope();
  const channel = createChannel({ address: context.apiAddress, token: context.joinToken, ca: context.ca });
  const api = createClient(NodeService, channel);
  const boot = BigInt(Date.now());
  const nodeInfo = { ...PLATFORM, agentVersion: packageVersion() };
  const describe = (capacity: Record<string, string>): Uint8Array =>
    toBinary(NodeDescriptionSchema, {
      disks: describeSimulatedDisks(disks),
      status: { capacity, allocatable: capacity, nodeInfo, runtimes: RUNTIMES },
    });
  const usual = describe(CAPACITY);
  const nodes = new Map<string, SimulatedNode>();
  const slots = Array.from({ length: Math.ceil(heartbeatMs / SLOT_MS) }, (): SimulatedNode[] => []);
  const problems: string[] = [];

  function simulate(sender: NodeSender, token: string | undefined, description: Uint8Array): SimulatedNode {
    const applyPods = simulatePods(
      sender.node,
      createStatusReporter(sender, { log, signal: scope.signal, heartbeatMs }),
    );
    const sendOffer = createOfferSender(sender);
    let replication: Uint8Array | undefined;
    const offer = (applied = snapshots.applied()): void => sendOffer(description, applied, replication);
    const snapshots: SnapshotApplier = createSnapshotApplier({
      applied: NO_SNAPSHOT,
      fetchWhole: async () => (await api.getSnapshot({}, { token })).snapshot,
      apply(snapshot) {
        applyPods(snapshot);
        replication = simulateReplication(sender.node, snapshot.volumes);
        if (replication) offer(snapshot);
      },
    });
    return { snapshots, offer };
  }

  async function joinAll(): Promise<void> {
    const all = Array.from({ length: count }, (_, index) =>
      joiningNode(`sim-${index + 1}`, { ...shapes[index]?.labels, ...SIMULATED_LABELS }),
    );
    for (const batch of chunksOf(all, JOIN_BATCH)) {
      const { tokens } = await joinNodes({ nodes: batch }, { channel, log, signal: scope.signal });
      for (const [index, { name }] of batch.entries()) {
        const shape = shapes[nodes.size];
        const description = shape ? describe({ ...CAPACITY, ...shape.capacity }) : usual;
        const node = simulate({ bus, node: name, boot }, tokens[index], description);
        slots[nodes.size % slots.length]?.push(node);
        nodes.set(name, node);
        node.offer();
      }
    }
    await bus.flush();
  }

  const unsubscribe = bus.subscribe(subjects.everyNode('pods'), ({ subject, data }) =>
    nodes.get(nodeOfSubject(subject))?.snapshots.receive(data),
  );
  const stopCommands = simulateCommands(context, (node) => nodes.has(node));
  let tick = 0;
  const heartbeats = setInterval(() => {
    for (const node of slots[tick++ % slots.length] ?? []) node.offer();
  }, heartbeatMs / slots.length);
  const joined = joinAll();
  joined.catch((error) => problems.push(messageOf(error)));

  return {
    ready: () => joined,
    health: () => ({ standby: false, leading: nodes.size === count, problems }),
    async close() {
      scope.abort();
      clearInterval(heartbeats);
      unsubscribe();
      stopCommands();
      channel.close();
    },
  };
}
