import { create } from '@bufbuild/protobuf';
import { NodeNetworkSchema } from '../../../gen/berth/v1/pod_network_pb.ts';
import { createKeyedLimiter } from '../../../libs/basics/async/limiter.ts';
import { messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { AgentSettings } from '../settings.ts';
import {
  createEngineCheck,
  engineLacking,
  evidentLacking,
  kernelLacking,
  wireguardLacking,
} from './host/capability.ts';
import { claimMachine, type Ownership, ownsMachine } from './host/ownership.ts';
import { linkExists } from './host/sysctls.ts';
import type { JoinOptions } from './joined-node.ts';
import type { MachineNetwork, MachineOptions } from './machine-network.ts';
import { NODE_LINK } from './machine-view.ts';
import type { PodNetwork } from './node-network.ts';

export interface PodNetworkOptions extends JoinOptions, MachineOptions {
  readonly settings: Pick<AgentSettings, 'podNetwork' | 'containerEngine'>;
  /** Of the engine that the node uses by now. One may start after the agent. */
  engineSocket(): string | undefined;
}

interface OwnedMachine {
  readonly network: MachineNetwork;
  readonly ownership: Ownership;
}

/** By home. Nodes join and leave one at a time, and the last to leave closes the machine's network. */
const machines = new Map<string, OwnedMachine>();
const byHome = createKeyedLimiter(1);

const TURNED_OFF = '--pod-network is off';

function lackingNetwork(lacking: string): PodNetwork {
  const status = create(NodeNetworkSchema, { lacking });
  const unavailable = async (): Promise<never> => refuse(`this node has no pod network: ${lacking}`);
  const nothing = async (): Promise<void> => {};
  return {
    takesPods: async () => false,
    reserve: unavailable,
    attach: unavailable,
    update() {},
    detach: nothing,
    release: nothing,
    retain: nothing,
    nodeServicesAddress: () => undefined,
    publishesPorts: () => false,
    describe: () => ({ status, takesPods: false }),
    onChange() {},
    close: nothing,
  };
}

/** Fails with what the machine lacks. */
async function openMachine(options: PodNetworkOptions): Promise<OwnedMachine> {
  // A network that is set up needs no trial, and must not lose its agent to one that fails by chance.
  const isSetUp = linkExists(NODE_LINK);
  const trials = isSetUp ? [] : [kernelLacking(), engineLacking(options.settings.containerEngine)];
  const [wireguard, kernel, engine] = await Promise.all([wireguardLacking(), ...trials]);
  const lacking = kernel ?? engine;
  if (lacking) refuse(lacking);
  const ownership = await claimMachine(options.home);
  try {
    const { openMachineNetwork } = await import('./machine-network.ts');
    const capability = {
      ownership,
      wireguardLacking: wireguard,
      joinRefusal:
        options.settings.podNetwork === 'off' ? async () => TURNED_OFF : createEngineCheck(options.engineSocket),
    };
    return { ownership, network: await openMachineNetwork(options, capability) };
  } catch (error) {
    await ownership.close();
    throw error;
  }
}

async function join(options: PodNetworkOptions): Promise<PodNetwork> {
  const { home, node } = options;
  const machine = machines.get(home) ?? (await openMachine(options));
  machines.set(home, machine);
  const { network, ownership } = machine;
  const joined = (await import('./joined-node.ts')).joinMachine(network, options);
  network.start();
  // What was saved is in force again before the node adopts its pods.
  await network.reconcile();

  async function leave(): Promise<void> {
    if (network.nodes.size > 1) return void network.nodes.delete(node);
    machines.delete(home);
    await network.close().finally(ownership.close);
  }

  let closed: Promise<void> | undefined;
  return { ...joined, close: () => (closed ??= byHome.run(home, leave)) };
}

/** A network that an earlier agent set up is served even when turned off, until its last pod has gone. */
async function lackingOf({ settings, home, address }: PodNetworkOptions): Promise<string | undefined> {
  const isOff = settings.podNetwork === 'off' && !((await ownsMachine(home)) && linkExists(NODE_LINK));
  return isOff ? TURNED_OFF : evidentLacking(address);
}

/** A machine that cannot have the pod network gets one that takes no pods and says why, and loads no more of its code. */
export async function openPodNetwork(options: PodNetworkOptions): Promise<PodNetwork> {
  const lacking = await lackingOf(options);
  if (lacking) return lackingNetwork(lacking);
  return byHome
    .run(options.home, () => join(options))
    .catch((error) => {
      options.log.warn({ reason: messageOf(error) }, 'this node has no pod network, so its pods use host ports');
      return lackingNetwork(messageOf(error));
    });
}

/** Removes the home's links and rules, and frees the machine. Does nothing until all of its nodes have closed. */
export function removePodNetwork(home: string): Promise<void> {
  return byHome.run(home, async () => {
    if (machines.has(home) || !(await ownsMachine(home))) return;
    await (await import('./host/removal.ts')).removeLeftoverNetwork(home);
  });
}
