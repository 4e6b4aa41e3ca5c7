import type { ContainerCreateOptions, HostConfig, ImageInspectInfo } from 'dockerode';
import { TERMINATION_LOG } from '../../../../libs/decisions/admission/unset-defaults.ts';
import { hostnameOf } from '../../network/dns/pod-files.ts';
import { isWithin } from '../../system/paths.ts';
import {
  type BindMount,
  type Launch,
  type Mount,
  type PodIdentity,
  type PodSetup,
  type Resources,
  StartError,
} from '../runtime.ts';
import { sysctlsOf } from '../sysctls.ts';
import type { EngineInfo } from './engine/discovery.ts';
import { CONTAINER_LABEL, POD_LABEL, tagOf } from './engine/engine.ts';

const CPU_PERIOD_MICROS = 100_000;
const CPU_QUOTA_MIN_MICROS = 1_000;
const CPU_SHARES = { min: 2, perCore: 1024, max: 262_144 };
const PROPAGATION: Readonly<Record<string, string>> = { HostToContainer: ',rslave', Bidirectional: ',rshared' };

/** On a sandbox, so that an agent that adopts it knows the pod's own name under its Service. */
export const SUBDOMAIN_LABEL = 'berth.pod.subdomain';

interface Limits {
  readonly CpuShares: number;
  readonly CpuPeriod: number;
  /** -1 is no limit. */
  readonly CpuQuota: number;
  /** 0 is no limit. */
  readonly Memory: number;
  readonly MemorySwap: number;
}

/** As the kubelet works them out. A container with a memory limit gets no swap. */
export function limitsOf({ cpuRequestMilli, cpuLimitMilli, memoryLimitBytes }: Resources): Limits {
  const shares = Math.floor((cpuRequestMilli * CPU_SHARES.perCore) / 1000);
  return {
    CpuShares: Math.min(CPU_SHARES.max, Math.max(CPU_SHARES.min, shares)),
    CpuPeriod: CPU_PERIOD_MICROS,
    CpuQuota: cpuLimitMilli > 0 ? Math.max(CPU_QUOTA_MIN_MICROS, (cpuLimitMilli * CPU_PERIOD_MICROS) / 1000) : -1,
    Memory: memoryLimitBytes,
    MemorySwap: memoryLimitBytes,
  };
}

/** An engine without root may be unable to set any, so it is given only those that were asked for. */
function initialLimits(resources: Resources, { ownerUid }: EngineInfo): Partial<Limits> {
  const { CpuShares, CpuPeriod, CpuQuota, Memory, MemorySwap } = limitsOf(resources);
  return {
    ...((resources.cpuRequestMilli > 0 || ownerUid === 0) && { CpuShares }),
    ...(CpuQuota > 0 && { CpuPeriod, CpuQuota }),
    ...(Memory > 0 && { Memory, MemorySwap }),
  };
}

export function labelsOf(pod: PodIdentity): Record<string, string> {
  return { [POD_LABEL]: tagOf(pod), 'berth.pod.namespace': pod.namespace, 'berth.pod.name': pod.name };
}

/** On the pod network, the agent sets those of the network itself. */
export function sandboxSysctls({ spec, onPodNetwork }: PodSetup): Record<string, string> {
  const { network, ipc } = sysctlsOf(spec);
  // As in Kubernetes' usual runtimes, a container that is not root may still listen on port 80.
  return { 'net.ipv4.ip_unprivileged_port_start': '0', ...ipc, ...(!onPodNetwork && network) };
}

function refuse(message: string): never {
  throw new StartError('CreateContainerConfigError', message, { refused: true });
}

/** Empty means the image's own user. */
function userOf({ pod, spec }: Launch, imageUser: string): string {
  const [own, shared] = [spec.securityContext, pod.spec.securityContext];
  const uid = own?.runAsUser ?? shared?.runAsUser;
  const gid = own?.runAsGroup ?? shared?.runAsGroup;
  const user = uid === undefined ? imageUser.split(':')[0] || '0' : String(uid);
  if (own?.runAsNonRoot ?? shared?.runAsNonRoot) {
    if (/^(0+|root)$/.test(user)) refuse('runAsNonRoot is set, but the container would run as root; set runAsUser');
    if (!/^\d+$/.test(user)) refuse(`runAsNonRoot cannot be checked for the image's user "${user}"; set runAsUser`);
  }
  if (gid !== undefined) return `${user}:${gid}`;
  return uid === undefined ? '' : user;
}

function privilegesOf({ pod, spec }: Launch): HostConfig {
  const [own, shared] = [spec.securityContext, pod.spec.securityContext];
  const groups = [...(shared?.supplementalGroups ?? []), ...(shared?.fsGroup === undefined ? [] : [shared.fsGroup])];
  const seccomp = (own?.seccompProfile ?? shared?.seccompProfile)?.type;
  const appArmor = (own?.appArmorProfile ?? shared?.appArmorProfile)?.type;
  if (seccomp === 'Localhost') refuse('seccompProfile Localhost is not supported; use RuntimeDefault or Unconfined');
  return {
    Privileged: own?.privileged ?? false,
    ReadonlyRootfs: own?.readOnlyRootFilesystem ?? false,
    CapAdd: own?.capabilities?.add ?? [],
    CapDrop: own?.capabilities?.drop ?? [],
    GroupAdd: groups.map(String),
    SecurityOpt: [
      // Under SELinux a container could read no volume without relabelling it, which must not happen to a hostPath.
      'label=disable',
      ...(own?.allowPrivilegeEscalation === false ? ['no-new-privileges'] : []),
      ...(seccomp === 'Unconfined' ? ['seccomp=unconfined'] : []),
      ...(appArmor === 'Unconfined' ? ['apparmor=unconfined'] : []),
    ],
  };
}

/** `sandbox` is "container:<id>". A container without one has its own IPC namespace, and so sets that one's sysctls. */
function namespacesOf({ spec }: PodSetup, sandbox: string | undefined): HostConfig {
  const IpcMode = spec.hostIpc ? 'host' : sandbox;
  return {
    NetworkMode: sandbox ?? 'host',
    ...(IpcMode ? { IpcMode } : { Sysctls: sysctlsOf(spec).ipc }),
    ...(spec.hostPid && { PidMode: 'host' }),
    ...(spec.shareProcessNamespace && { PidMode: sandbox }),
  };
}

/** A container that mounts its own /dev goes without the default file: that /dev may be the node's, or read-only. */
function terminationLogOf({ spec: { terminationMessagePath: chosen }, mounts, terminationLog }: Launch): BindMount[] {
  const isTaken = mounts.some(({ mountPath }) =>
    chosen ? mountPath === chosen : isWithin(mountPath, TERMINATION_LOG),
  );
  if (terminationLog === undefined || isTaken) return [];
  return [{ hostPath: terminationLog, mountPath: chosen || TERMINATION_LOG, readOnly: false }];
}

const isDevice = ({ device, hostPath }: Mount): boolean => Boolean(device) && hostPath.startsWith('/dev/');

function bindOf({ hostPath, mountPath, readOnly, propagation = '' }: BindMount): string {
  const ambiguous = [hostPath, mountPath].find((path) => path.includes(':'));
  if (ambiguous) refuse(`the engine cannot mount ${ambiguous}, which has a colon`);
  return `${hostPath}:${mountPath}:${readOnly ? 'ro' : 'rw'}${PROPAGATION[propagation] ?? ''}`;
}

interface ContainerSetup {
  readonly engine: EngineInfo;
  readonly image: ImageInspectInfo;
  readonly logFileBytes: number;
  /** The sandbox's id. Missing for a pod on the host's network. */
  readonly sandbox?: string;
  /** On host ports: the hosts file that has the names of Services, where the node keeps one. */
  readonly hostsFile?: string;
}

export function containerConfig(launch: Launch, setup: ContainerSetup): ContainerCreateOptions {
  const { pod, spec, command, args, mounts } = launch;
  const { engine, image } = setup;
  const shared = setup.sandbox && `container:${setup.sandbox}`;
  const hostsPath = mounts.some(({ mountPath }) => mountPath === '/etc/hosts') ? undefined : setup.hostsFile;
  const hosts = hostsPath ? [{ hostPath: hostsPath, mountPath: '/etc/hosts', readOnly: true }] : [];
  const files = [...launch.nameFiles, ...hosts, ...terminationLogOf(launch)];
  return {
    Image: image.Id,
    ...(command.length > 0 && { Entrypoint: [...command] }),
    ...(args.length > 0 && { Cmd: [...args] }),
    Env: [...launch.environment].map(([name, value]) => `${name}=${value}`),
    // Docker takes it from the sandbox, and refuses another.
    ...(shared && engine.product === 'podman' && { Hostname: hostnameOf(pod.spec, pod.name, pod.namespace) }),
    WorkingDir: spec.workingDir,
    User: userOf(launch, image.Config?.User ?? ''),
    OpenStdin: spec.stdin,
    Tty: spec.tty,
    ...(spec.lifecycle?.stopSignal && { StopSignal: spec.lifecycle.stopSignal }),
    Labels: { ...labelsOf(pod), [CONTAINER_LABEL]: spec.name },
    // As in Kubernetes, only the manifest's probes count, and the image's health check is turned off.
    ...('Healthcheck' in (image.Config ?? {}) && { Healthcheck: { Test: ['NONE'] } }),
    HostConfig: {
      ...privilegesOf(launch),
      ...initialLimits(launch.resources, engine),
      ...namespacesOf(pod, shared),
      Binds: [...mounts.filter((mount) => !isDevice(mount)), ...files].map(bindOf),
      Devices: mounts.filter(isDevice).map(({ hostPath, mountPath, readOnly }) => ({
        PathOnHost: hostPath,
        PathInContainer: mountPath,
        CgroupPermissions: readOnly ? 'r' : 'rw',
      })),
      LogConfig: { Type: 'json-file', Config: { 'max-size': String(setup.logFileBytes), 'max-file': '2' } },
    },
  };
}
