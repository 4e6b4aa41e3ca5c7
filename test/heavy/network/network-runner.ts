import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { onTestFinished } from 'vitest';
import { NetworkRouteSchema, NodeRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { NodeNetwork } from '../../../gen/berth/v1/pod_network_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import type { NetworkPod } from '../../../services/agent/network/node-network.ts';
import { projectRoot } from '../../support/programs.ts';
import { createNamespace, type Namespace } from './namespaces.ts';

const RUNNER = join(projectRoot, 'test/heavy/network/network-runner.mjs');

/** Without a value, the entry is deleted. */
export type Entry = [key: string, value?: Uint8Array];

export function networkEntry(fields: MessageInitShape<typeof NetworkRouteSchema> = {}): Entry {
  const ranges = { podRange: '10.64.0.0/16', serviceRange: '10.96.0.0/20', subnetPrefixLength: 24 };
  return [routeKeys.network, toBinary(NetworkRouteSchema, { mode: 'Enabled', generation: 1, ...ranges, ...fields })];
}

export function nodeEntry(node: string, fields: MessageInitShape<typeof NodeRouteSchema>): Entry {
  return [routeKeys.node(node), toBinary(NodeRouteSchema, fields)];
}

export function podNamed(name: string): NetworkPod {
  return { uid: name, namespace: 'default', name, labels: {}, isTenant: false, hasHostProcess: false, ports: [] };
}

export async function temporaryNamespace(name: string): Promise<Namespace> {
  const namespace = await createNamespace(name);
  onTestFinished(namespace.close);
  return namespace;
}

/** A process with the agent's pod network and nothing else of the agent. It is killed when the test ends. */
export function startRunner(machine: Namespace, { home, address }: { home: string; address: string }) {
  const child = spawn('nsenter', [`--net=${machine.path}`, process.execPath, RUNNER], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    serialization: 'advanced',
  });
  const waiting = new Map<number, (answer: { result?: unknown; failure?: string }) => void>();
  child.on('message', (answer: { id: number }) => waiting.get(answer.id)?.(answer));

  function ask<Result = void>(action: string, ...args: unknown[]): Promise<Result> {
    return new Promise((resolve, reject) => {
      const id = waiting.size;
      waiting.set(id, ({ result, failure }) => (failure ? reject(new Error(failure)) : resolve(result as Result)));
      child.send({ id, action, args });
    });
  }

  async function kill(): Promise<void> {
    if (child.exitCode === null && child.signalCode === null && child.kill('SIGKILL')) await once(child, 'exit');
  }
  onTestFinished(kill);

  const reserve = (node: string, pod: string) => ask<string>('reserve', node, podNamed(pod));
  const attach = (node: string, pod: string, { path }: Pick<Namespace, 'path'>, policyRevision = 0n) =>
    ask('attach', node, pod, { namespacePath: path, policyRevision });
  return {
    kill,
    reserve,
    attach,
    publish: (...entries: Entry[]) => ask('publish', entries),
    open: (node: string, ownHome = home) => ask('open', node, { home: ownHome, address }),
    openTurnedOff: (node: string) => ask('open', node, { home, address, settings: { podNetwork: 'off' } }),
    takesPods: (node: string) => ask<boolean>('takesPods', node),
    status: async (node: string) => (await ask<{ status?: NodeNetwork }>('call', node, 'describe')).status,
    call: (node: string, method: 'detach' | 'release' | 'retain' | 'close', ...args: unknown[]) =>
      ask('call', node, method, ...args),
    /** As `berth down` does. */
    remove: (ownHome = home) => ask('remove', ownHome),
    /** Resolves to the pod's namespace and address. */
    async addPod(node: string, pod: string) {
      const [namespace, podAddress] = await Promise.all([temporaryNamespace(pod), reserve(node, pod)]);
      await attach(node, pod, namespace);
      return { ...namespace, address: podAddress };
    },
  };
}
