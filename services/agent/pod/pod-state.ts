import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { type Container, type ContainerPort, ContainerPortSchema } from '../../../gen/berth/v1/container_pb.ts';
import type { Condition, ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { PodSchema, type PodSpec, PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { containersOf } from '../../../libs/model/tenants/pod-specs.ts';
import type { Exit } from '../runtimes/runtime.ts';

const FORMAT_VERSION = 1;

/** A pod as its node is told to run it. */
export interface WantedPod {
  readonly metadata: ObjectMeta;
  readonly spec: PodSpec;
  /** From the node's own folder of manifests. */
  readonly isStatic: boolean;
}

export interface EndedRun extends Exit {
  readonly attempt: number;
  readonly startedAtMs: number;
}

export interface ContainerRecord {
  /** The run that is under way or due next, or the last one once `result` is set. */
  attempt: number;
  restarts: number;
  /** Runs in a row that ended soon after they began. The back-off grows with it. */
  crashes: number;
  /** Set while the run is under way. */
  startedAtMs?: number;
  /** It has passed its postStart hook and its startup probe. */
  started: boolean;
  ready: boolean;
  /** When Berth itself was told to shut down. An exit after that does not count. */
  interruptedAtMs?: number;
  last?: EndedRun;
  /** Set once it will not run again. */
  result?: EndedRun;
}

export interface PodFailure {
  readonly reason: string;
  readonly message: string;
}

/** How a pod is reached. It is decided before the first container starts, and holds for the pod's life. */
export interface NetworkState {
  readonly mode: 'undecided' | 'host-ports' | 'pod-network';
  /** The containers that are on the pod network. An administrator's host process is not, even beside one that is. */
  readonly members: readonly string[];
  /** On the pod network, or on host ports its sandbox's on the engine's network. */
  address?: string;
  /** On the pod network: the sandbox that its containers were last put in. */
  sandboxId?: string;
}

export const onHostPorts = (): NetworkState => ({ mode: 'host-ports', members: [] });

/** What the agent remembers of a pod across its own restarts. */
export interface PodState {
  pod: WantedPod;
  readonly acceptedAtMs: number;
  /** Missing until the node has admitted the pod. */
  ports: ReadonlyMap<string, readonly ContainerPort[]> | undefined;
  network: NetworkState;
  readonly containers: ReadonlyMap<string, ContainerRecord>;
  conditions: Condition[];
  /** Why the pod as a whole has failed, whatever its containers say. */
  failure: PodFailure | undefined;
  /** The boot in which its init containers ran, until what they wrote is flushed. */
  unflushedInBoot?: string;
}

export const isSidecar = (container: Container): boolean => container.restartPolicy === 'Always';

export function newPodState(pod: WantedPod): PodState {
  const initial = (): ContainerRecord => ({ attempt: 0, restarts: 0, crashes: 0, started: false, ready: false });
  const containers = new Map(containersOf(pod.spec).map(({ name }) => [name, initial()]));
  const network = { mode: 'undecided', members: [] } as const;
  return { pod, acceptedAtMs: Date.now(), ports: undefined, network, containers, conditions: [], failure: undefined };
}

function serialize({ pod, ports, containers, conditions, ...rest }: PodState): string {
  const whole = create(PodSchema, { metadata: pod.metadata, spec: pod.spec, status: { conditions } });
  return JSON.stringify({
    version: FORMAT_VERSION,
    pod: Buffer.from(toBinary(PodSchema, whole)).toString('base64'),
    isStatic: pod.isStatic,
    ports: ports && [...ports],
    containers: [...containers],
    ...rest,
  });
}

export async function loadPodState(folder: string): Promise<PodState | undefined> {
  const path = join(folder, 'state.json');
  const text = await readIfPresent(path);
  if (text === undefined) return undefined;
  try {
    return deserialize(text.toString());
  } catch (cause) {
    // Going on without it could start a second copy of a pod that is running.
    const advice = 'removing the file makes the agent stop that pod and run it afresh';
    throw new BerthError('DataLoss', `cannot read ${path}: ${messageOf(cause)}; ${advice}`, { cause });
  }
}

function deserialize(text: string): PodState {
  const saved = JSON.parse(text);
  if (saved.version !== FORMAT_VERSION) throw new Error(`it has format ${saved.version}, from a newer Berth`);
  const whole = fromBinary(PodSchema, Buffer.from(saved.pod, 'base64'));
  const ports: [string, ContainerPort[]][] | undefined = saved.ports;
  return {
    pod: { metadata: metaOf(whole), spec: whole.spec ?? create(PodSpecSchema), isStatic: saved.isStatic },
    acceptedAtMs: saved.acceptedAtMs,
    ports: ports && new Map(ports.map(([name, own]) => [name, own.map((port) => create(ContainerPortSchema, port))])),
    // Version 0.1 had only host ports.
    network: saved.network ?? onHostPorts(),
    containers: new Map(saved.containers),
    conditions: whole.status?.conditions ?? [],
    failure: saved.failure,
    unflushedInBoot: saved.unflushedInBoot,
  };
}

/** The function it returns resolves once the state, as it was at the call or later, is on disk. */
export function createStateSaver(folder: string, state: PodState): () => Promise<void> {
  let written = '';
  const oneAtATime = createLimiter(1);
  return () =>
    oneAtATime(async () => {
      const text = serialize(state);
      if (text === written) return;
      // A write that fails may still have replaced the file.
      written = '';
      await writePrivateFile(join(folder, 'state.json'), text);
      written = text;
    });
}
