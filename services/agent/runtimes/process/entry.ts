import { randomUUID } from 'node:crypto';
import { chown, mkdir, readlink, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, isAbsolute, join, relative } from 'node:path';
import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { hostnameOf } from '../../network/dns/pod-files.ts';
import { ignoring } from '../../system/catching.ts';
import { isWithin } from '../../system/paths.ts';
import { RUN_VARIABLE } from '../../system/process-table.ts';
import { before, SYSTEM_PATH } from '../../system/shell.ts';
import { enterNetwork } from '../network-namespace.ts';
import { type BindMount, type Launch, type Mount, StartError, variableName } from '../runtime.ts';
import { sysctlsOf } from '../sysctls.ts';
import { type Cgroup, childOf, createCgroup, joinScript, setLimits } from './cgroups.ts';
import type { HostCapabilities } from './host.ts';
import { prepareMountNamespace } from './mount-namespace.ts';
import { hideNscd, overMachineEtc, ownEtc, resolverFiles } from './own-etc.ts';
import { privilegesOf } from './security.ts';
import { signalNumberOf } from './stop-signal.ts';
import { tenantAccounts, tenantBindings, tenantSetup } from './tenant-mounts.ts';
import { carry } from './variables.ts';

/** Where a process of another user sees its working folder. The real path leads through folders closed to it. */
const BORROWED_HOME = '/berth-pod';
/** The same for its termination message. The usual path would need a shadow of all of /dev. */
const BORROWED_TERMINATION_LOG = '/berth-termination-log';

/** How to get inside a run: its limits, network, mounts, folder, user and variables. Saved, so that `exec` can follow later. */
export interface RunEntry {
  readonly runId: string;
  /** A chain of programs, each of which sets one thing up and executes the next. The command is appended to it. */
  readonly steps: readonly string[];
  readonly variables: Readonly<Record<string, string>>;
  readonly cgroup: Cgroup | undefined;
  readonly stdin: boolean;
  readonly tty: boolean;
  /** Missing for SIGTERM. */
  readonly stopSignal?: number;
}

export const markOf = ({ cgroup, runId }: RunEntry): string => `${cgroup ? 'cgroup' : 'variable'}:${runId}`;

export function saveEntry(folder: string, entry: RunEntry): Promise<void> {
  return writeFile(join(folder, 'entry.json'), JSON.stringify(entry), { mode: 0o600 });
}

export async function readEntry(folder: string): Promise<RunEntry | undefined> {
  const saved = await readIfPresent(join(folder, 'entry.json'));
  try {
    return saved && JSON.parse(saved.toString());
  } catch {
    // Only a power cut leaves it partly written, and no run outlives one.
    return undefined;
  }
}

/** A pod's containers share a folder, unless they want different things at one path in it. */
function workFolderOf({ pod, spec }: Launch): string {
  const all = containersOf(pod.spec);
  const clashes = (other: Container): boolean =>
    other.volumeMounts.some((theirs) =>
      spec.volumeMounts.some((ours) =>
        ours.mountPath === theirs.mountPath
          ? ours.name !== theirs.name || ours.subPath !== theirs.subPath || ours.subPathExpr + theirs.subPathExpr !== ''
          : isWithin(ours.mountPath, theirs.mountPath) || isWithin(theirs.mountPath, ours.mountPath),
      ),
    );
  const index = all.findIndex(({ name }) => name === spec.name);
  return join(pod.folder, all.slice(0, index).some(clashes) ? `work.${spec.name}` : 'work');
}

async function link(path: string, target: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const existing = await readlink(path).catch((error) => {
    if (errnoOf(error) === 'ENOENT') return undefined;
    const message = `cannot put a volume at ${path}: something else is there`;
    throw new StartError('CreateContainerError', message, { refused: true });
  });
  if (existing === target) return;
  if (existing !== undefined) await rm(path, { force: true });
  // Another container of the pod may be making the same link.
  await symlink(target, path).catch(ignoring('EEXIST'));
}

/** Makes /data reachable as ./data. Where it is really mounted, the link leads there, so that readOnly holds. */
async function linkVolumes({ pod, mounts }: Launch, work: string, mounted: boolean): Promise<void> {
  const linked: Mount[] = [];
  for (const mount of mounts.toSorted((a, b) => a.mountPath.length - b.mountPath.length)) {
    const path = join(work, mount.mountPath).replace(/\/$/, '');
    const nested = linked.some(({ mountPath }) => isWithin(mountPath, mount.mountPath));
    if (mounted && nested) continue;
    // A relative link works for a user who may not pass through the folders above the pod's.
    const near = !nested && isWithin(pod.folder, mount.hostPath);
    const unmounted = near ? relative(dirname(path), mount.hostPath) : mount.hostPath;
    await link(path, mounted ? mount.mountPath : unmounted);
    linked.push(mount);
  }
}

function workingDirectoryOf({ spec: { workingDir }, mounts }: Launch, home: string, mounted: boolean): string {
  const inVolume = mounts.some(({ mountPath }) => isWithin(mountPath, workingDir));
  return isAbsolute(workingDir) && (mounted || !inVolume) ? workingDir : join(home, workingDir);
}

/** What a run sees in /etc in place of the machine's files. */
async function etcBindings({ pod, sandbox, nameFiles }: Launch, folder: string): Promise<BindMount[]> {
  const { tenantUser } = pod.config;
  if (!tenantUser && nameFiles.length === 0) return [];
  const accounts = tenantUser ? await tenantAccounts(tenantUser, BORROWED_HOME) : {};
  const files = { ...accounts, ...(await resolverFiles(nameFiles)) };
  // An administrator's process may write in /etc, or mount a volume there, so it keeps the machine's.
  const etc = await (sandbox || tenantUser ? ownEtc : overMachineEtc)(files, folder);
  return nameFiles.length > 0 ? [...etc, ...(await hideNscd(folder))] : etc;
}

/** A run in its pod's network has the pod's host name too, since the machine's does not resolve there. */
function networkSteps({ pod, sandbox }: Launch): string[] {
  if (sandbox?.namespace === undefined) return [];
  const setName = `echo ${shellQuote(hostnameOf(pod.spec, pod.name, pod.namespace))} >/proc/sys/kernel/hostname`;
  return [...enterNetwork(sandbox.namespace), 'unshare', '--uts', ...before(setName)];
}

/** Fails the pod for a field that could only change the whole machine, or that the node cannot honour. */
function checkNamespaces({ pod, spec, sandbox, nameFiles }: Launch, { mountNamespaces }: HostCapabilities): void {
  const refuse = (message: string): never => {
    throw new StartError('CreateContainerConfigError', message, { final: true });
  };
  const { network, ipc } = sysctlsOf(pod.spec);
  const [shared] = Object.keys({ ...ipc, ...(!sandbox && network) });
  if (shared) refuse(`the sysctl ${shared} needs an image: this host process shares that setting with the machine`);
  if (mountNamespaces) return;
  if (!sandbox && nameFiles.length > 0) {
    refuse("a host process's own DNS settings and hostAliases need mount namespaces, which the node lacks");
  }
  if (spec.terminationMessagePath !== '') {
    refuse('terminationMessagePath needs mount namespaces, which the node lacks; write to $BERTH_TERMINATION_LOG');
  }
}

/** Empty if the run can write to the file where it is. */
function terminationLogMount({ spec, terminationLog }: Launch, isOutOfReach: boolean): BindMount[] {
  const mountPath = spec.terminationMessagePath || (isOutOfReach ? BORROWED_TERMINATION_LOG : '');
  return terminationLog && mountPath ? [{ hostPath: terminationLog, mountPath, readOnly: false }] : [];
}

/** Prepares all that a run needs, in its `folder`, which must be empty. */
export async function prepareEntry(launch: Launch, folder: string, host: HostCapabilities): Promise<RunEntry> {
  const { pod } = launch;
  const isTenant = pod.config.tenantUser !== 0;
  const tenantMounts = isTenant ? await tenantBindings(launch, folder, host) : [];
  checkNamespaces(launch, host);
  const etcMounts = host.mountNamespaces ? await etcBindings(launch, folder) : [];
  const privileges = privilegesOf(pod.spec, launch.spec, host);
  const otherUser = privileges.uid !== host.uid;
  const logMount = terminationLogMount(launch, otherUser && host.mountNamespaces);
  const mounted = host.mountNamespaces && ([...launch.mounts, ...etcMounts, ...logMount].length > 0 || otherUser);
  const work = workFolderOf(launch);
  const home = mounted && otherUser ? BORROWED_HOME : work;
  await mkdir(work, { recursive: true });
  if (otherUser) await chown(work, privileges.uid, privileges.gid);
  if (!isTenant) await linkVolumes(launch, work, mounted);

  const runId = randomUUID();
  const { variables, command: setVariables } = carry(
    new Map([
      ['PATH', `${process.env.PATH ?? SYSTEM_PATH}:${dirname(process.execPath)}`],
      ['HOME', home],
      ['HOSTNAME', launch.sandbox ? hostnameOf(pod.spec, pod.name, pod.namespace) : pod.spec.hostname || pod.name],
      ['BERTH_TERMINATION_LOG', logMount[0]?.mountPath ?? launch.terminationLog ?? '/dev/null'],
      ...launch.mounts.toReversed().map(({ volume, mountPath }): [string, string] => {
        return [`BERTH_VOLUME_${variableName(volume)}`, join(home, mountPath)];
      }),
      ...launch.environment,
      [RUN_VARIABLE, runId],
    ]),
    host.envSplit,
  );
  const homeMount = home === work ? [] : [{ hostPath: work, mountPath: home, readOnly: false }];
  const cgroup = host.cgroupParent && childOf(host.cgroupParent, runId);
  const workingDirectory = workingDirectoryOf(launch, home, mounted);
  const bindings = [...launch.mounts, ...homeMount, ...logMount, ...tenantMounts, ...etcMounts];
  const steps = [
    ...(cgroup ? before(joinScript(cgroup)) : []),
    ...networkSteps(launch),
    ...(mounted ? await prepareMountNamespace(folder, bindings) : []),
    ...(isTenant ? [] : before(`cd ${shellQuote(workingDirectory)}`)),
    ...privileges.command,
    ...(isTenant ? before(tenantSetup(launch, home, workingDirectory)) : []),
    ...setVariables,
  ];
  const { stdin, tty, lifecycle } = launch.spec;
  const stopSignal = lifecycle?.stopSignal ? signalNumberOf(lifecycle.stopSignal) : undefined;
  const entry = { runId, steps, variables, cgroup, stdin, tty, stopSignal };
  // Saved first, so that a crash cannot leave a cgroup that nothing knows of.
  await saveEntry(folder, entry);
  if (cgroup) await createCgroup(cgroup).then(() => setLimits(cgroup, launch.resources));
  return entry;
}
