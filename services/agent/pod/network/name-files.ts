import { chmod, mkdir, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { hostAliasLines, hostsOf, resolvConfOf } from '../../network/dns/pod-files.ts';
import { type BindMount, StartError } from '../../runtimes/runtime.ts';
import type { PodConfig } from '../config/pod-config.ts';
import type { PodContext } from '../pod-context.ts';
import { usesSandbox } from './addresses.ts';

const HOSTS = '/etc/hosts';
const RESOLV_CONF = '/etc/resolv.conf';
/** systemd-resolved answers on loopback, and lists the servers behind it in a file of its own. */
const RESOLVED = { stub: /^nameserver\s+127\.0\.0\.53\s*$/m, servers: '/run/systemd/resolve/resolv.conf' };

/** By path. Undefined where the engine's or the machine's own file will do. */
type NameFiles = Partial<Record<typeof HOSTS | typeof RESOLV_CONF, string>>;

const textOf = async (path: string): Promise<string> => (await readIfPresent(path))?.toString() ?? '';

/** Without any, a container that is not on the pod network keeps the engine's or the machine's files. */
const hasNameSettings = ({ hostAliases, dnsConfig, dnsPolicy }: PodSpec): boolean =>
  hostAliases.length > 0 || dnsConfig !== undefined || dnsPolicy === 'ClusterFirstWithHostNet';

async function onPodNetwork({ node, state, identity }: PodContext): Promise<NameFiles> {
  const pod = { ...identity, spec: state.pod.spec };
  const [{ address }, nameserver] = [state.network, node.network?.nodeServicesAddress()];
  if (!address || !nameserver) throw new StartError('NetworkNotReady', "the node's pod network is not set up");
  return {
    [HOSTS]: hostsOf({ ...pod, address }),
    [RESOLV_CONF]: resolvConfOf({
      ...pod,
      nameserver,
      machineResolvConf: await textOf(RESOLV_CONF),
      onPodNetwork: true,
    }),
  };
}

/** Its hosts file comes with the sandbox. */
async function onEngineNetwork({ state, identity }: PodContext): Promise<NameFiles> {
  const own = await textOf(RESOLV_CONF);
  const machineResolvConf = (RESOLVED.stub.test(own) && (await textOf(RESOLVED.servers))) || own;
  const pod = { ...identity, spec: state.pod.spec };
  return { [RESOLV_CONF]: resolvConfOf({ ...pod, nameserver: undefined, machineResolvConf, onPodNetwork: false }) };
}

/** For a pod with `hostNetwork`, and for a host process that has no network of its own. */
async function onMachineNetwork({ node, state, identity }: PodContext, config: PodConfig): Promise<NameFiles> {
  const pod = { ...identity, spec: { ...state.pod.spec, hostNetwork: true } };
  const aliases = hostAliasLines(pod.spec);
  // The machine's rules keep tenants' users from the service range.
  const nameserver = config.tenantUser ? undefined : node.network?.nodeServicesAddress();
  return {
    [HOSTS]: aliases.length > 0 ? [(await textOf(HOSTS)).trimEnd(), ...aliases, ''].join('\n') : undefined,
    [RESOLV_CONF]: resolvConfOf({
      ...pod,
      nameserver,
      machineResolvConf: await textOf(RESOLV_CONF),
      onPodNetwork: false,
    }),
  };
}

async function nameFilesOf(pod: PodContext, container: Container, config: PodConfig): Promise<NameFiles> {
  if (pod.state.network.members.includes(container.name)) return onPodNetwork(pod);
  if (!hasNameSettings(pod.state.pod.spec)) return {};
  return usesSandbox(pod.state, container) ? onEngineNetwork(pod) : onMachineNetwork(pod, config);
}

/** Writes the hosts file and resolv.conf for a container's next run, unless one of its volumes is at that path. */
export async function writeNameFiles(pod: PodContext, container: Container, config: PodConfig): Promise<BindMount[]> {
  const folder = join(pod.identity.folder, 'names', container.name);
  const mounted = container.volumeMounts.map(({ mountPath }) => join('/', mountPath));
  const files: BindMount[] = [];
  for (const [mountPath, text] of Object.entries(await nameFilesOf(pod, container, config))) {
    if (text === undefined || mounted.includes(mountPath)) continue;
    const hostPath = join(folder, basename(mountPath));
    await mkdir(folder, { recursive: true });
    await writeFile(hostPath, text);
    // Any user that the container runs as must read it, whatever the agent's umask.
    await chmod(hostPath, 0o644);
    files.push({ hostPath, mountPath, readOnly: true });
  }
  return files;
}
