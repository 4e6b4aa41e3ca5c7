import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import { onTestFinished } from 'vitest';
import { GetPodConfigResponseSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { openContainerRuntime } from '../../../services/agent/runtimes/container/container-runtime.ts';
import type { Instance, Launch, PodSetup, Run, Runtime } from '../../../services/agent/runtimes/runtime.ts';
import { startNetwork } from '../../../services/router/router.fixture.ts';
import { closing } from '../../support/services.ts';
import type { Engine } from './engine.ts';

export const IMAGE = 'localhost/busybox:1';
export const forever = new AbortController().signal;
export const shell = (script: string) => ({ command: ['sh', '-c', script] });
export const idle = shell('trap "exit 0" TERM; sleep 600 & wait');
export const NO_RESOURCES = { cpuRequestMilli: 0, cpuLimitMilli: 0, memoryLimitBytes: 0 };

export async function exec(instance: Instance, script: string) {
  const session = await instance.exec(['sh', '-c', script], { signal: forever });
  const [stdout, stderr, code] = await Promise.all([text(session.stdout), text(session.stderr), session.exitCode]);
  return { stdout: stdout.trim(), stderr: stderr.trim(), code };
}

/** The container runtime as an agent would open it, beside a real control plane. */
export async function openNode(engine: Engine, names: 'auto' | 'off' = 'auto') {
  const network = await startNetwork();
  const { bus, log, home } = network.context;
  const api = closing(createChannel({ address: network.apiAddress, token: network.token }));
  const containers = { engine: engine.socket, names, bus, api };
  const context = { folder: home, host: '127.0.0.1', log, logFileBytes: 65_536, containers };
  const open = async (): Promise<Runtime> => closing(await openContainerRuntime(context));

  const node = {
    network,
    runtime: await open(),
    async restart() {
      await node.runtime.close();
      node.runtime = await open();
    },
    /** Containers are called c0, c1 and so on. */
    pod(containerSpecs: object[], podSpec = {}, config = {}): PodSetup {
      const named = containerSpecs.map((spec, index) => ({ name: `c${index}`, image: IMAGE, ...spec }));
      const spec = create(PodSpecSchema, { containers: named, ...podSpec });
      const uid = randomUUID();
      const ports = new Map(spec.containers.map((container) => [container.name, container.ports]));
      const identity = { namespace: 'default', name: 'pod', uid, folder: join(home, uid) };
      const pod = {
        ...identity,
        spec,
        onPodNetwork: false,
        ports,
        replacePorts: async () => {},
        config: create(GetPodConfigResponseSchema, config),
      };
      onTestFinished(() => node.runtime.removePod(pod));
      return pod;
    },
    async start(
      pod: PodSetup,
      overrides: Partial<Launch> = {},
      onProgress = (_reason: string, _message: string) => {},
    ) {
      const spec = pod.spec.containers.find(({ name }) => name === (overrides.container ?? 'c0'));
      const { name: container, command, args } = spec;
      const plain = { attempt: 0, environment: new Map(), mounts: [], nameFiles: [], resources: NO_RESOURCES };
      const options = { signal: forever, onProgress };
      const sandbox = pod.spec.hostNetwork ? undefined : await node.runtime.ensureSandbox(pod, options);
      const launch = { pod, container, spec, command, args, sandbox, ...plain, ...overrides };
      return { ...(await node.runtime.start(launch, options)), run: launch };
    },
    async logs(run: Run, options = {}) {
      return text(node.runtime.logs(run, { signal: forever, ...options }));
    },
    /** Runs one container to its end. */
    async output(container: object, podSpec = {}, overrides: Partial<Launch> = {}) {
      const started = await node.start(node.pod([container], podSpec), overrides);
      await started.exited;
      return (await node.logs(started.run)).trim();
    },
  };
  return node;
}
