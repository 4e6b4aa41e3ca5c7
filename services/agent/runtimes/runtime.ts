import { join } from 'node:path';
import type { Readable, Writable } from 'node:stream';
import type { GetPodConfigResponse } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { Container, ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { TerminalSize } from '../../../gen/berth/v1/pod_service_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { RoutesCache } from '../../../libs/model/routes/routes-cache.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import type { HostFeature } from '../settings.ts';
import type { NetworkNamespace } from './network-namespace.ts';

export type RuntimeName = 'process' | 'container';

export function runtimeNameOf(container: Container): RuntimeName {
  return container.image === '' ? 'process' : 'container';
}

/** A port's, volume's or Service's name as part of a variable's. */
export function variableName(name: string): string {
  return name.toUpperCase().replaceAll('-', '_');
}

/** What a runtime is opened with. Several nodes may share a machine, and so its container engine. */
export interface RuntimeContext {
  /** `<home>/agent/<node>`, which tells this node from every other on the machine. */
  readonly folder: string;
  /** The node's address. Host ports must answer on it. */
  readonly host: string;
  readonly log: Logger;
  /** A run keeps at most two log files of this size. */
  readonly logFileBytes: number;
  /** What host processes must do without, even if the machine has it. */
  readonly without?: readonly HostFeature[];
  /** The version 2 cgroup that is delegated for host processes. */
  readonly podCgroup?: string;
  /** Missing when the node is opened only to stop its pods, on the engine it last used. */
  readonly containers?: ContainerContext;
}

export interface ContainerContext {
  /** "auto", "off" or a socket. */
  readonly engine: string;
  readonly names: 'auto' | 'off';
  /** The process's copy, if it has one. */
  readonly routes?: RoutesCache;
  /** For following the routes otherwise. */
  readonly bus: Bus;
  readonly api: Channel;
}

export interface PodIdentity {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly folder: string;
}

/** Where a runtime keeps its files for a pod. The agent removes them with the pod's folder. */
export const runtimeFolderOf = (pod: PodIdentity, runtime: RuntimeName): string => join(pod.folder, runtime);

/** One run of one container. Each restart is a new run. */
export interface Run {
  readonly pod: PodIdentity;
  readonly container: string;
  /** Counts from 0, and is never used twice. */
  readonly attempt: number;
}

/** What all of a pod's containers share. */
export interface PodSetup extends PodIdentity {
  readonly spec: PodSpec;
  /** Otherwise it uses host ports. */
  readonly onPodNetwork: boolean;
  /** Every container's ports by its name, each with its host port. A container's change only while it does not run. */
  readonly ports: ReadonlyMap<string, readonly ContainerPort[]>;
  /** Gives the containers that have an image other host ports, where the manifest names none. None may be running. */
  replacePorts(): Promise<void>;
  /** Fetched again for each start. Holds the pull secrets too. */
  readonly config: GetPodConfigResponse;
}

/** A volume, or its subPath, that the agent has made ready on the node. */
export interface Mount {
  readonly volume: string;
  readonly hostPath: string;
  readonly mountPath: string;
  readonly readOnly: boolean;
  /** A block volume: a device, or without root the file that stands for one. */
  readonly device?: boolean;
  /** HostToContainer or Bidirectional. */
  readonly propagation?: string;
}

export type BindMount = Pick<Mount, 'hostPath' | 'mountPath' | 'readOnly' | 'propagation'>;

/** A process that does nothing but hold a pod's network, while the pod's containers come and go. */
export interface Sandbox {
  /** Another at each start, as its network is. */
  readonly id: string;
  /** On host ports: its address on the engine's network. */
  readonly address?: string;
  /** On the pod network: the namespace, which the agent links to that network. */
  readonly namespace?: NetworkNamespace;
  /** Never rejects. */
  readonly exited: Promise<unknown>;
}

export interface Launch extends Run {
  readonly pod: PodSetup;
  /** Missing for a run on the machine's own network. */
  readonly sandbox?: Sandbox;
  /** The run's /etc/hosts and /etc/resolv.conf, where it must not have the engine's or the machine's. */
  readonly nameFiles: readonly BindMount[];
  /** The container as the manifest has it. Use the fields below in place of its own. */
  readonly spec: Container;
  /** With `$(VAR)` expanded. */
  readonly command: readonly string[];
  readonly args: readonly string[];
  /** Holds Secret values: keep it out of logs, arguments and files that others can read. */
  readonly environment: ReadonlyMap<string, string>;
  readonly mounts: readonly Mount[];
  /** The file on the node in which the run may leave a termination message. */
  readonly terminationLog?: string;
  readonly resources: Resources;
}

/** 0 means none. */
export interface Resources {
  readonly cpuRequestMilli: number;
  readonly cpuLimitMilli: number;
  readonly memoryLimitBytes: number;
}

export interface Exit {
  /** 128 plus the signal's number when a signal ended it. */
  readonly code: number;
  /** Such as "OOMKilled". Left out, the agent says "Completed" or "Error". */
  readonly reason?: string;
  readonly message?: string;
  readonly finishedAtMs: number;
}

/** The exit code of a process that SIGKILL ended, and of a run whose end is not known. */
export const KILLED = 137;

export interface RunUsage {
  /** Since the run started. Two readings give a rate. */
  readonly cpuMs: number;
  readonly memoryBytes: number;
}

/** A command run inside a container, or a connection to its main process. */
export interface ExecSession {
  /** Missing when input was not asked for, or the container takes none. */
  readonly stdin: Writable | undefined;
  /** Read both, or the command may block. With a terminal, all output is on `stdout`. */
  readonly stdout: Readable;
  readonly stderr: Readable;
  resize(size: TerminalSize): void;
  readonly exitCode: Promise<number>;
}

export interface SessionOptions {
  readonly stdin?: boolean;
  readonly terminal?: TerminalSize;
  /** Kills an executed command; only detaches from an attached one. */
  readonly signal: AbortSignal;
}

export interface RootOptions extends Omit<SessionOptions, 'terminal'> {
  /** The only folders of the machine that the program may change. They must exist, and keep their paths. */
  readonly folders: readonly string[];
  /** What it may read besides the system's folders. */
  readonly readOnlyFolders?: readonly string[];
}

/** A run that has started. It may have ended since. */
export interface Instance {
  /** Such as "process://4711" or "container://9f2c…". */
  readonly id: string;
  readonly pid: number;
  /** Finds its processes without its runtime: "cgroup:" or "variable:", then a random id that only they have there. */
  readonly mark: string;
  /** On host ports: where the node reaches its ports under their own numbers, if it can. */
  readonly address?: string;
  readonly startedAtMs: number;
  /** Resolves once nothing of the run is left running. Never rejects. */
  readonly exited: Promise<Exit>;
  /** Sends a signal, such as "SIGHUP", to the main process. */
  signal(name: NodeJS.Signals): Promise<void>;
  /** Asks it to stop, forces it after `graceMs`, and resolves once it has exited. A second call may shorten the wait. */
  stop(graceMs: number): Promise<void>;
  resize(resources: Resources): Promise<void>;
  /** With the container's environment, user, mounts and limits. */
  exec(command: readonly string[], options: SessionOptions): Promise<ExecSession>;
  attach(options: SessionOptions): Promise<ExecSession>;
  usage(): Promise<RunUsage>;
  /** For a run with a network of its own. Undefined if they cannot be found out. */
  listeningPorts?(signal: AbortSignal): Promise<number[] | undefined>;
}

export interface RunLogOptions {
  /** Goes on until the run ends or `signal` aborts. */
  readonly follow?: boolean;
  /** Left out, everything that is kept. */
  readonly tailLines?: number;
  readonly signal: AbortSignal;
}

export interface StartOptions {
  /** Aborts when the pod is deleted or the agent closes. */
  readonly signal: AbortSignal;
  /** Shown as the container's waiting state, such as a pull's progress. Each change is a write to the store. */
  onProgress(reason: string, message: string): void;
  /** Called with the run's mark just before its first process is made. If this throws, nothing is started. */
  beforeRun?(mark: string): void;
}

/** Why a container cannot start. The agent shows it, and tries again after a back-off unless it is `final`. */
export class StartError extends Error {
  override readonly name = 'StartError';
  /** Kubernetes' reason where it has one: "ErrImagePull", "CreateContainerConfigError". */
  readonly reason: string;
  /** Trying again cannot help, so the pod fails. */
  readonly final: boolean;
  /** The container cannot be run as it is written. Unless its pod always restarts, that counts as a failed run. */
  readonly refused: boolean;

  constructor(reason: string, message: string, options: ErrorOptions & { final?: boolean; refused?: boolean } = {}) {
    super(message, options);
    this.reason = reason;
    this.final = options.final ?? false;
    this.refused = options.refused ?? false;
  }
}

/** Runs containers. Restarts, probes, hooks, volumes, ports and variables are the agent's work, not a runtime's. */
export interface Runtime {
  readonly name: RuntimeName;
  /** Where its engine listens, if it has one. */
  readonly socket?: string;
  /** For NodeInfo.containerRuntimeVersion, such as "podman://4.3.1". */
  readonly version: string;
  /** For NodeStatus.limitations. */
  readonly limitations: readonly string[];
  /** Whether it can run each tenant's host processes as a user of their own. */
  readonly isolatesUsers?: boolean;
  /** Where this runtime's containers reach a Service's port when they are not on the pod network. */
  serviceAddress(service: Service, port: ServicePort, pod: PodSpec): { readonly host: string; readonly port: number };
  /** The pod's sandbox, which is started unless it runs. */
  ensureSandbox(pod: PodSetup, options: StartOptions): Promise<Sandbox>;
  /** Undefined unless it runs. */
  findSandbox(pod: PodIdentity): Promise<Sandbox | undefined>;
  /** After a failure the same run is tried again, so it must leave nothing in its own way. */
  start(launch: Launch, options: StartOptions): Promise<Instance>;
  /** A run that an earlier agent started, ended or not. Undefined if it never started or has been removed. */
  adopt(run: Run): Promise<Instance | undefined>;
  /** Standard output and error together. Works after the run has ended, until it is removed. */
  logs(run: Run, options: RunLogOptions): AsyncIterable<Uint8Array>;
  /** Drops an ended run and its logs. The agent keeps a container's last two. Safe to repeat. */
  remove(run: Run): Promise<void>;
  /** Runs a system program with the rights that containers have over files, which an agent without root lacks. */
  runAsRoot?(command: readonly string[], options: RootOptions): Promise<ExecSession>;
  /** Whether that is the machine's own root, with the machine's programs and its numbers for users. */
  readonly isMachineRoot?: boolean;
  /** Frees what a pod's containers shared, such as its sandbox, once none runs. Their logs are kept. */
  releasePod(pod: PodIdentity): Promise<void>;
  /** Kills and drops whatever is left of a pod. Safe to repeat, and for a pod this runtime never saw. */
  removePod(pod: PodIdentity): Promise<void>;
  /** Resolves once its engine has not answered for some seconds, or `signal` aborts. */
  untilAway?(signal: AbortSignal): Promise<void>;
  /** Stops watching, and leaves everything running. */
  close(): Promise<void>;
}

export type Runtimes = ReadonlyMap<RuntimeName, Runtime>;
