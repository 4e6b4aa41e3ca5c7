import { randomUUID } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { expect } from 'vitest';
import type { NodeResult, OperationSpecSchema } from '../../gen/berth/v1/operation_pb.ts';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { subjects } from '../../libs/transport/bus/subjects.ts';
import { createCommandDelivery } from '../../libs/transport/commands/delivery.ts';
import { followOperation } from '../../libs/transport/commands/follow.ts';
import { DELIVERY_ROLE, ORDERS_TOPIC } from '../../libs/transport/commands/protocol.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import { type Channel, createClient } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { closing, settingsWith, startTestServices, testLog } from '../../test/support/services.ts';
import { createNodeCommands } from '../agent/commands/commands.ts';
import type { CommandHandler } from '../agent/commands/registry.ts';
import { settings as agentSettings } from '../agent/settings.ts';
import { start } from './main.ts';
import { settings } from './settings.ts';

type Spec = MessageInitShape<typeof OperationSpecSchema>;

export const script = (text: string) => ({ commands: [{ script: text }] });
export const call = (name: string) => ({ commands: [{ handler: { name } }] });
export const text = (bytes: Uint8Array | undefined) => Buffer.from(bytes ?? []).toString();
export const APPEND = 'echo line >> lines';
export const AWAIT_GATE = 'until [ -e ../../../gate ]; do sleep 0.02; done';

/** "n1 Succeeded", "n2 Failed ExitCode". */
export const rows = ({ results }: { results: readonly NodeResult[] }) =>
  results.map(({ node, phase, reason }) => `${node} ${phase} ${reason}`.trim()).sort();

interface FleetOptions {
  readonly nodes?: number;
  /** Known to the cluster, but their agents are not started. */
  readonly offline?: readonly string[];
  readonly handlers?: Record<string, CommandHandler>;
  readonly flags?: Partial<Record<keyof typeof settings, string>>;
  readonly agentFlags?: Partial<Record<keyof typeof agentSettings, string>>;
  /** Stands between the leader and the agents. */
  wrapBus?(bus: Bus): Bus;
  /** Stands in for `api`, between the agents' calls and the leader. */
  wrapApi?(channel: Channel): Channel;
}

/** Real storage, command delivery and the agent's side of it, for nodes n1, n2… */
export async function startFleet({ nodes = 3, offline = [], handlers = {}, ...options }: FleetOptions = {}) {
  const { context, store, bus: plain } = await startTestServices();
  const wrapped = options.wrapBus?.(plain) ?? plain;
  const bus: Bus = {
    ...plain,
    isConnected: () => wrapped.isConnected(),
    subscribe: (pattern, handler) => (pattern.startsWith('berth.node.') ? wrapped : plain).subscribe(pattern, handler),
  };
  const names = Array.from({ length: nodes }, (_, index) => `n${index + 1}`);
  const objects = names.map((name) =>
    create(kinds.Node.schema, { metadata: newMetadata({ name, labels: { id: name } }) }),
  );
  await store.commit(objects.map((node) => [putObject(node)]));

  const channel = closing(createLeaderChannel(context, DELIVERY_ROLE));
  const folderOf = (node: string) => join(context.home, node);
  const agents = new Map<string, { close(): Promise<void> }>();
  async function startAgent(name: string) {
    const local = { name, folder: folderOf(name), bus, api: options.wrapApi?.(channel) ?? channel, log: testLog };
    const commands = createNodeCommands(
      local,
      settingsWith(agentSettings, { commandKillGrace: '200ms', ...options.agentFlags }),
    );
    for (const [handlerName, handler] of Object.entries(handlers)) commands.addHandler(handlerName, handler);
    const manager = closing(createManager({ setup: commands.serve }));
    manager.run();
    agents.set(name, manager);
    // An empty request is answered with an error, once the agent listens.
    const knock = () => plain.request(subjects.node(name, ORDERS_TOPIC), new Uint8Array(), { timeoutMs: 100 });
    await expect.poll(async () => text(await knock()), { interval: 5 }).toContain('malformed');
  }
  await Promise.all(names.filter((name) => !offline.includes(name)).map(startAgent));

  const flags = { commandResend: '40ms', operationBackoff: '10ms', ...options.flags };
  async function startLeader() {
    const service = closing(await start({ ...context, bus }, settingsWith(settings, flags)));
    await service.ready();
    return service;
  }
  let leader = await startLeader();
  const rpc = createClient(OperationService, channel);
  const commands = createCommandDelivery({ channel, sender: 'tester' });
  const operationOf = (spec: Spec, name: string) => ({
    metadata: { name },
    spec: { backoffLimit: 0, ...(!spec.nodes && { nodeSelector: {} }), ...spec } as Spec,
  });

  return {
    context,
    store,
    names,
    channel,
    rpc,
    commands,
    folderOf,
    operationOf,
    startAgent,
    stopAgent: (name: string) => agents.get(name)?.close(),
    stopLeader: () => leader.close(),
    async replaceLeader() {
      await leader.close();
      leader = await startLeader();
    },
    run: (spec: Spec, name: string = randomUUID()) => commands.deliverOperation(operationOf(spec, name)),
    submit: (spec: Spec, name = 'op') => rpc.submitOperation({ operation: operationOf(spec, name) }),
    ended: (name = 'op') => followOperation(rpc, { name }),
    /** As a watcher would first see it. */
    async peek(name = 'op') {
      for await (const update of rpc.watchOperation({ name })) return update;
      throw new Error('the watch ended');
    },
    openGate: () => writeFile(join(context.home, 'gate'), ''),
    /** How often APPEND has run on each node. */
    lines: () =>
      Promise.all(
        names.map((name) =>
          readFile(join(folderOf(name), 'commands/work/lines'), 'utf8').then(
            (content) => content.split('\n').length - 1,
            () => 0,
          ),
        ),
      ),
  };
}

export type Fleet = Awaited<ReturnType<typeof startFleet>>;

export const untilRows = (fleet: Fleet, expected: string[], name = 'op') =>
  expect.poll(async () => rows(await fleet.peek(name))).toEqual(expected);
