import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type {
  Container,
  ContainerStateSchema,
  ContainerStatusSchema,
  ResourceRequirements,
} from '../../../gen/berth/v1/container_pb.ts';
import { type PodStatus, PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { timestamp, withCondition } from '../../../libs/model/resources/metadata.ts';
import type { Instance } from '../runtimes/runtime.ts';
import { podAddressOf, reportedPorts } from './network/addresses.ts';
import { type ContainerRecord, type EndedRun, isSidecar, type PodFailure, type PodState } from './pod-state.ts';

/** What is true of a container now, beyond what is saved. */
export interface ContainerView {
  readonly spec: Container;
  readonly state: ContainerRecord;
  readonly instance: Instance | undefined;
  readonly waiting: PodFailure | undefined;
  /** Why its probes do not pass. */
  readonly probeFailure: string | undefined;
  /** The resources in force, which lag behind the spec during a resize. */
  readonly resources: ResourceRequirements | undefined;
  readonly resizeFailure: string | undefined;
}

interface PodView {
  readonly state: PodState;
  readonly nodeAddress: string;
  /** Whether ports on the pod network are published on host ports too. */
  readonly publishesPorts: boolean;
  readonly init: readonly ContainerView[];
  readonly main: readonly ContainerView[];
  /** It is being stopped, so it must get no more traffic. */
  readonly stopping: boolean;
  /** Nothing of it runs, or ever will again. */
  readonly over: boolean;
}

function terminated(run: EndedRun): MessageInitShape<typeof ContainerStateSchema> {
  const { code, reason = code === 0 ? 'Completed' : 'Error', message } = run;
  const times = { startedAt: timestamp(run.startedAtMs), finishedAt: timestamp(run.finishedAtMs) };
  return { terminated: { exitCode: code, reason, message, ...times } };
}

function containerStatus(
  view: ContainerView,
  pod: PodView,
  idleReason: string,
): MessageInitShape<typeof ContainerStatusSchema> {
  const { spec, state, instance, waiting } = view;
  // A pod may be stopped between two runs of a container.
  const result = state.result ?? (pod.over ? state.last : undefined);
  const idle = result ? terminated(result) : { waiting: waiting ?? { reason: idleReason } };
  const runsOnce = pod.init.includes(view) && !isSidecar(spec);
  return {
    name: spec.name,
    image: spec.image,
    ready: runsOnce ? state.result?.code === 0 : state.ready && !pod.stopping,
    started: state.started,
    restartCount: state.restarts,
    state: instance ? { running: { startedAt: timestamp(instance.startedAtMs) } } : idle,
    lastState: state.last && state.last !== result ? terminated(state.last) : undefined,
    containerId: instance?.id,
    pid: instance?.pid,
    ports: reportedPorts(pod.state, spec.name, pod.publishesPorts),
    resources: view.resources,
  };
}

const hasRun = ({ state, instance }: ContainerView): boolean => Boolean(instance ?? state.result) || state.attempt > 0;

function phaseOf({ state, main, over }: PodView): string {
  if (!over) return main.every(hasRun) ? 'Running' : 'Pending';
  return state.failure === undefined && main.every((view) => view.state.result?.code === 0) ? 'Succeeded' : 'Failed';
}

function unreadiness(pod: PodView): PodFailure | undefined {
  if (pod.over) return { reason: 'PodCompleted', message: '' };
  if (pod.stopping) return { reason: 'Stopping', message: '' };
  const unready = [...pod.init.filter(({ spec }) => isSidecar(spec)), ...pod.main].filter(({ state }) => !state.ready);
  const lines = unready.map(({ spec, probeFailure, waiting }) => {
    return `${spec.name}: ${probeFailure ?? (waiting?.message || waiting?.reason) ?? 'not ready'}`;
  });
  return unready.length > 0 ? { reason: 'ContainersNotReady', message: lines.join('; ') } : undefined;
}

export function podStatusOf(pod: PodView, now: string = timestamp()): PodStatus {
  const { state, nodeAddress, init, main } = pod;
  const pending = init.filter((view) => (isSidecar(view.spec) ? !view.state.started : view.state.result?.code !== 0));
  const initialised = pending.length === 0 || main.some(hasRun);
  const waitingFor = { reason: 'ContainersNotInitialized', message: `waiting for ${pending[0]?.spec.name}` };
  const unready = unreadiness(pod);
  const resizeFailure = [...init, ...main].find((view) => view.resizeFailure)?.resizeFailure;

  let conditions = state.conditions.filter(({ type }) => type !== 'PodResizeInProgress' || resizeFailure);
  const set = (type: string, holds: boolean, why?: PodFailure): void => {
    conditions = withCondition(conditions, { type, status: holds ? 'True' : 'False', ...why }, now);
  };
  set('Initialized', initialised, initialised ? undefined : waitingFor);
  set('ContainersReady', unready === undefined, unready);
  set('Ready', unready === undefined, unready);
  if (resizeFailure) set('PodResizeInProgress', true, { reason: 'Error', message: resizeFailure });

  const idleReason = initialised ? 'ContainerCreating' : 'PodInitializing';
  return create(PodStatusSchema, {
    phase: phaseOf(pod),
    ...state.failure,
    conditions,
    hostIp: nodeAddress,
    podIp: podAddressOf(state, nodeAddress, [...init, ...main].some(hasRun)),
    onPodNetwork: state.network.mode === 'pod-network',
    startTime: timestamp(state.acceptedAtMs),
    initContainerStatuses: init.map((view) => containerStatus(view, pod, 'PodInitializing')),
    containerStatuses: main.map((view) => containerStatus(view, pod, idleReason)),
  });
}
