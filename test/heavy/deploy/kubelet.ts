import { chmod, chown, mkdir, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { vi } from 'vitest';
import { parseQuantity } from '../../../libs/model/resources/quantity.ts';
import type { Podman } from '../containers/podman.ts';
import { standInFor } from './images.ts';

// biome-ignore lint/suspicious/noExplicitAny: Kubernetes' objects, which its own API server validates in another test.
export type Untyped = any;

export interface Pod {
  readonly name: string;
  readonly namespace: string;
  readonly node: string;
  readonly ip: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly spec: Untyped;
  readonly claimTemplates: readonly string[];
}

export interface KubeletOptions {
  readonly podman: Podman;
  readonly folder: string;
  /** Where ConfigMaps, Secrets and Services are looked up. */
  readonly objects: readonly Untyped[];
  /** All that there will be, since their names are fixed in /etc/hosts. */
  readonly pods: readonly Pod[];
}

const PATIENCE = { timeout: 120_000, interval: 700 };

const containerName = (pod: Pod, container: string): string => `${pod.name}.${container}`;

/** What cluster DNS would answer. */
function hostsOf({ objects, pods }: KubeletOptions): string[] {
  return objects
    .filter(({ kind }) => kind === 'Service')
    .flatMap(({ metadata: { name, namespace }, spec }) =>
      pods
        .filter((pod) => pod.namespace === namespace)
        .filter((pod) => Object.entries(spec.selector).every(([key, value]) => pod.labels[key] === value))
        .map((pod) => `${spec.clusterIP === 'None' ? `${pod.name}.` : ''}${name}.${namespace}.svc:${pod.ip}`),
    );
}

function securityFlags(pod: Untyped, own: Untyped): string[] {
  const { runAsUser, runAsGroup, fsGroup, capabilities, ...rest } = { ...pod, ...own };
  return [
    `--user=${runAsUser}:${runAsGroup}`,
    fsGroup && `--group-add=${fsGroup}`,
    rest.privileged && '--privileged',
    rest.readOnlyRootFilesystem && ['--read-only', '--read-only-tmpfs=false'],
    rest.allowPrivilegeEscalation === false && '--security-opt=no-new-privileges',
    capabilities?.drop?.map((name: string) => `--cap-drop=${name}`),
    capabilities?.add?.map((name: string) => `--cap-add=${name}`),
  ]
    .flat()
    .filter(Boolean);
}

/** Does with Podman what a kubelet would do with a pod: its volumes, environment, commands, order and probes. */
export function createKubelet(options: KubeletOptions) {
  const { podman, folder, objects } = options;

  function dataOf(kind: string, { namespace }: Pod, name: string, optional = false): Record<string, string> {
    const found = objects.find(
      (each) => each.kind === kind && each.metadata.namespace === namespace && each.metadata.name === name,
    );
    if (!found && !optional) throw new Error(`there is no ${kind} ${namespace}/${name}`);
    return found?.stringData ?? found?.data ?? {};
  }

  function environmentOf(pod: Pod, { envFrom = [], env = [] }: Untyped): Record<string, string> {
    const fields: Record<string, string> = {
      'metadata.name': pod.name,
      'spec.nodeName': pod.node,
      'status.podIP': pod.ip,
    };
    return Object.assign(
      {},
      ...envFrom.map(({ configMapRef, secretRef }: Untyped) =>
        configMapRef
          ? dataOf('ConfigMap', pod, configMapRef.name)
          : dataOf('Secret', pod, secretRef.name, secretRef.optional),
      ),
      ...env.map(({ name, value, valueFrom }: Untyped) => ({ [name]: value ?? fields[valueFrom.fieldRef.fieldPath] })),
    );
  }

  /** Only a pod on the machine's network is on this machine. The others' machines are folders. */
  async function prepareVolume(pod: Pod, name: string): Promise<string> {
    const volume = pod.claimTemplates.includes(name)
      ? {}
      : pod.spec.volumes.find((each: Untyped) => each.name === name);
    const { hostPath, secret, emptyDir } = volume;
    if (hostPath) {
      const path = join(pod.spec.hostNetwork ? '/' : join(folder, pod.node), hostPath.path);
      if (hostPath.type === 'DirectoryOrCreate') await mkdir(path, { recursive: true });
      return path;
    }
    const path = join(folder, pod.name, name);
    const group = pod.spec.securityContext.fsGroup ?? 0;
    await mkdir(path, { recursive: true });
    await chown(path, 0, group);
    await chmod(path, (emptyDir ? 0o777 : 0o755) | (group ? 0o2070 : 0));
    for (const [key, text] of Object.entries(secret ? dataOf('Secret', pod, secret.secretName) : {})) {
      await writeFile(join(path, key), text, { mode: secret.defaultMode ?? 0o644 });
    }
    return path;
  }

  async function flagsOf(pod: Pod, container: Untyped): Promise<string[]> {
    const environment = environmentOf(pod, container);
    const expand = (text: string): string => text.replace(/\$\((\w+)\)/g, (whole, name) => environment[name] ?? whole);
    const mounts: string[] = [];
    for (const { name, mountPath, readOnly, mountPropagation } of container.volumeMounts) {
      const mode = `rbind,${readOnly ? 'ro' : 'rw'},${mountPropagation === 'Bidirectional' ? 'rshared' : 'rprivate'}`;
      mounts.push(`--volume=${await prepareVolume(pod, name)}:${mountPath}:${mode}`);
    }
    return [
      `--name=${containerName(pod, container.name)}`,
      '--pull=never',
      `--memory=${parseQuantity(container.resources.limits.memory)}`,
      ...(pod.spec.hostPID ? ['--pid=host'] : []),
      ...(pod.spec.shareProcessNamespace ? ['--init'] : []),
      ...securityFlags(pod.spec.securityContext, container.securityContext),
      ...Object.entries(environment).map((pair) => `--env=${pair.join('=')}`),
      ...mounts,
      ...(container.command ? [`--entrypoint=${JSON.stringify(container.command.map(expand))}`] : []),
      standInFor(container.image),
      ...(container.args ?? []).map(expand),
    ];
  }

  async function probe(pod: Pod, container: Untyped, { exec, httpGet, tcpSocket }: Untyped): Promise<unknown> {
    if (exec) return podman.cli('exec', containerName(pod, container.name), ...exec.command);
    const port = container.ports.find(({ name }: Untyped) => name === (httpGet ?? tcpSocket).port).containerPort;
    if (tcpSocket) {
      return new Promise((resolve, reject) => {
        const socket = connect(port, pod.ip, () => resolve(socket.destroy())).on('error', reject);
      });
    }
    const response = await fetch(`http://${pod.ip}:${port}${httpGet.path}`);
    const body = await response.text();
    if (!response.ok) throw new Error(`${httpGet.path} answered ${response.status}: ${body}`);
    return body;
  }

  async function pass(pod: Pod, container: Untyped, ...kinds: string[]): Promise<void> {
    for (const kind of kinds.filter((each) => container[each])) {
      await vi
        .waitFor(() => probe(pod, container, container[kind]), PATIENCE)
        .catch((cause) => Promise.reject(new Error(`${pod.name}: the ${kind} of ${container.name} fails`, { cause })));
    }
  }

  return {
    /** Resolves once every probe has passed. */
    async start(pod: Pod): Promise<void> {
      const hosts = hostsOf(options).map((host) => `--add-host=${host}`);
      let network = [pod.spec.hostNetwork ? '--network=host' : `--ip=${pod.ip}`, ...hosts];
      for (const container of [...(pod.spec.initContainers ?? []), ...pod.spec.containers]) {
        const flags = await flagsOf(pod, container);
        if (!pod.spec.containers.includes(container) && container.restartPolicy !== 'Always') {
          await podman.cli('run', '--rm', '--network=none', ...flags);
          continue;
        }
        await podman.cli('run', '--detach', '--restart=on-failure', ...network, ...flags);
        network = [`--network=container:${containerName(pod, container.name)}`];
        await pass(pod, container, 'startupProbe');
      }
      for (const container of pod.spec.containers) await pass(pod, container, 'readinessProbe', 'livenessProbe');
    },
    /** Its sidecars stay. */
    async remove(pods: readonly Pod[], graceSeconds: number): Promise<void> {
      const names = pods.flatMap((pod) => pod.spec.containers.map(({ name }: Untyped) => containerName(pod, name)));
      await podman.cli('rm', '--force', '--ignore', `--time=${graceSeconds}`, ...names);
    },
  };
}
