import { execFile } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, vi } from 'vitest';
import { TokenService } from '../../../gen/berth/v1/token_service_pb.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { parseObjects } from '../../../libs/decisions/manifest/read.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { watchdogFolderOf } from '../../../services/agent/disks/lease/watchdog.ts';
import { signalIfThere } from '../../../services/agent/system/process-tree.ts';
import { dropMountsUnder } from '../../support/power-cut.ts';
import { createNetwork, type Machine, type Network } from '../fleet/machines.ts';

const SETTINGS = {
  BERTH_POD_NETWORK: 'off',
  BERTH_CONTAINER_ENGINE: 'off',
  BERTH_VOLUME_RETRY: '200ms',
  BERTH_RESTART_BACKOFF: '100ms',
  BERTH_RESTART_BACKOFF_MAX: '500ms',
};
/** Packets are dropped as they arrive, so the sender hears nothing. */
const FILTER = `table ip test { set cut { type ipv4_addr; }; chain input {
  type filter hook input priority -100; ip saddr @cut drop; }; }`;
/**
 * Linux shares the CPU among sessions first, and each pod is one. So niceness alone leaves the whole fleet one pod's
 * share, and on a busy machine api then takes seconds to answer.
 */
const PRIORITY = ['setsid', 'sh', '-c', 'echo -10 >/proc/self/autogroup; exec nice -n -10 "$@"', 'sh'];
const PATIENCE = { timeout: 90_000, interval: 50 };

export const CONTROL_PLANE = 'control';

export interface FleetOptions {
  /** From 20 to 29, and another for each test file. */
  readonly subnet: number;
  readonly nodes: readonly string[];
  /** For the control plane and every agent. */
  readonly env?: Record<string, string>;
  /** Its Berth runs ahead of the machine's other work, as leases of a few seconds need. */
  readonly hasPriority?: boolean;
  /** More flags for a node's agent. */
  flagsOf?(node: string): string[];
}

/** A control plane that has no node of its own, and nodes with real pools. Machines are named by node, or CONTROL_PLANE. */
export interface Fleet {
  /** It reaches the control plane whatever is cut. */
  readonly client: BerthClient;
  machine(name: string): Machine;
  /** `<home>/agent/<node>`. */
  folderOf(node: string): string;
  apply(...manifests: object[]): Promise<void>;
  /** Silently drops every packet between one machine and each of the others. */
  cut(one: string, ...others: string[]): Promise<void>;
  heal(one: string, ...others: string[]): Promise<void>;
  healAll(): Promise<void>;
  /** These three leave the machine's pods running. */
  kill(name: string): Promise<void>;
  freeze(name: string): void;
  thaw(name: string): void;
  /** Starts its Berth again, after `kill` or `powerOff`. It does not wait until that is ready, since it may be cut off. */
  start(name: string): Promise<void>;
  /** Ends a node's processes without a word to any peer. Its pool and volumes lose whatever was not on disk. */
  powerOff(node: string): Promise<void>;
  /** A claim's PersistentVolume, once `count` of its replicas are Current. */
  replicated(claim: string, count?: number): ReturnType<typeof replicated>;
}

const run = async (...[program = '', ...args]: string[]) => (await promisify(execFile)(program, args)).stdout;

function replicated(client: BerthClient, claim: string, count: number) {
  return vi.waitFor(async () => {
    const name = (await client.get(kinds.PersistentVolumeClaim, claim))?.spec?.volumeName;
    const volume = name ? await client.get(kinds.PersistentVolume, name) : undefined;
    if (!volume) throw new Error(`${claim} has no volume`);
    const states = volume.status?.replicas.map(({ state }) => state);
    expect(states, `${claim}: ${volume.status?.replicationMessage}`).toEqual(Array(count).fill('Current'));
    return volume;
  }, PATIENCE);
}

async function killAllOn({ namespace }: Machine): Promise<void> {
  const pids = async () => (await run('ip', 'netns', 'pids', namespace)).split('\n').filter(Boolean).map(Number);
  // When the power goes, no process sees another end.
  for (const pid of await pids()) signalIfThere(pid, 'SIGSTOP');
  await vi.waitFor(async () => {
    const left = await pids();
    for (const pid of left) signalIfThere(pid, 'SIGKILL');
    expect(left).toEqual([]);
  }, PATIENCE);
}

async function startFleet(network: Network, { nodes, env, flagsOf }: FleetOptions): Promise<Fleet> {
  const machines = new Map<string, Machine>();
  const machine = (name: string): Machine => machines.get(name) ?? expect.unreachable(`there is no machine ${name}`);
  const folderOf = (node: string): string => join(machine(node).home, 'agent', node);
  const cutFrom = new Map<string, Set<string>>();
  const poweredOff = new Set<string>();
  const commands = new Map<string, string[]>();

  async function filter(name: string): Promise<void> {
    const addresses = [...(cutFrom.get(name) ?? [])].map((other) => machine(other).address);
    const add = addresses.length > 0 ? `add element ip test cut { ${addresses.join()} }` : '';
    await run(...machine(name).enter, 'nft', `${FILTER}\nflush set ip test cut\n${add}`);
  }

  async function setCut(isCut: boolean, one: string, others: string[]): Promise<void> {
    for (const [here, there] of others.flatMap((other) => [[one, other] as const, [other, one] as const]))
      cutFrom.get(here)?.[isCut ? 'add' : 'delete'](there);
    await Promise.all([one, ...others].map(filter));
  }

  for (const name of [CONTROL_PLANE, ...nodes]) {
    machines.set(name, await network.add(name));
    machine(name).configure({ ...SETTINGS, ...env });
    cutFrom.set(name, new Set());
  }
  const control = machine(CONTROL_PLANE);
  commands.set(CONTROL_PLANE, ['up', '--listen', control.address, '--nodes', '0']);
  await control.start(...(commands.get(CONTROL_PLANE) ?? []));
  const client = await connect({ home: control.home });
  const access = { case: 'join', value: { uses: nodes.length } } as const;
  const tokens = createClient(TokenService, client.channel);
  const { token } = await tokens.createToken({ subject: 'nodes', access, lifetimeSeconds: 3_600 });
  for (const node of nodes) commands.set(node, ['agent', '--join', token, ...(flagsOf?.(node) ?? [])]);
  await Promise.all(nodes.map((node) => machine(node).start(...(commands.get(node) ?? []))));

  return {
    client,
    machine,
    folderOf,
    async apply(...items) {
      await client.apply(parseObjects(JSON.stringify({ apiVersion: 'v1', kind: 'List', items })));
    },
    cut: (one, ...others) => setCut(true, one, others),
    heal: (one, ...others) => setCut(false, one, others),
    async healAll() {
      for (const others of cutFrom.values()) others.clear();
      await Promise.all([...machines.keys()].map(filter));
    },
    kill: async (name) => void (await machine(name).running().stop('SIGKILL')),
    freeze: (name) => void machine(name).running().child.kill('SIGSTOP'),
    thaw: (name) => void machine(name).running().child.kill('SIGCONT'),
    async start(name) {
      if (poweredOff.delete(name))
        await machine(name)
          .resetNetwork()
          .then(() => filter(name));
      // It fails if the test kills it before it is ready.
      machine(name)
        .start(...(commands.get(name) ?? []))
        .catch(() => {});
    },
    async powerOff(node) {
      poweredOff.add(node);
      await run('ip', 'link', 'set', machine(node).namespace, 'down');
      await killAllOn(machine(node));
      await dropMountsUnder(machine(node).home);
      await rm(watchdogFolderOf(folderOf(node)), { recursive: true, force: true });
    },
    replicated: (claim, count = 1) => replicated(client, claim, count),
  };
}

/** Starts a fleet before the tests around it, and removes it after them. */
export function useFleet(options: FleetOptions): () => Fleet {
  let network: Network | undefined;
  let fleet: Fleet;
  beforeAll(async () => {
    network = await createNetwork(options.subnet, options.hasPriority ? PRIORITY : []);
    fleet = await startFleet(network, options);
  });
  afterAll(async () => {
    fleet?.client.close();
    await network?.close();
  });
  return () => fleet;
}
