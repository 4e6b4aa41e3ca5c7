import { create } from '@bufbuild/protobuf';
import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import { type Network, NetworkSchema, NetworkSpecSchema } from '../../gen/berth/v1/pod_network_pb.ts';
import { ServerService } from '../../gen/berth/v1/server_service_pb.ts';
import { BerthError, hasCode, messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { NETWORK_NAME } from '../../libs/model/network/addresses.ts';
import { RANGE_FIELDS, type Ranges } from '../../libs/model/network/ranges.ts';
import { readyMembersOf } from '../../libs/model/network/transports.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { hasSameSpec, metaOf } from '../../libs/model/resources/metadata.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { counted, someOf } from '../../libs/transport/service/doctor-findings.ts';
import { withDeadline } from '../objects/follow.ts';
import { editObject } from '../objects/targets.ts';
import { awaitMachines, failuresOf, haveChecked, haveSubnets, leftOut } from './reachability.ts';

export interface EnableFlags extends Partial<Ranges> {
  readonly timeout: number;
}

const NETWORK = { kind: kinds.Network, namespace: '', name: NETWORK_NAME };
const INTERRUPTS = ['SIGINT', 'SIGTERM'] as const;

/** An older server that took the lead would publish routes without the pod network, and cut every pod off. */
async function checkServers({ channel }: BerthClient): Promise<void> {
  const { servers } = await createClient(ServerService, channel).listServers({});
  const old = servers.filter(({ version }) => version.startsWith('0.1.')).map(({ name }) => name);
  if (old.length > 0) refuse(`the pod network needs Berth 0.2 on every server; upgrade ${someOf(old)} first`);
}

/** Changes the Network, unless someone else has changed its spec since `known` was read. Resolves to the result. */
async function change(
  client: BerthClient,
  known: Network,
  fields: Partial<Ranges> & { mode: string },
): Promise<Network> {
  const spec = { ...(known.spec ?? create(NetworkSpecSchema)), ...fields };
  const { generation = 0 } = await editObject(client, NETWORK, (stored): Network => {
    if (!hasSameSpec(stored, known)) refuse('someone else has changed the Network meanwhile');
    return { ...stored, spec };
  });
  return { ...known, metadata: { ...metaOf(known), generation }, spec };
}

async function undo(client: BerthClient, before: Network | undefined, current: Network): Promise<void> {
  const mode = before?.spec?.mode === 'Enabled' ? 'Enabled' : 'Disabled';
  await change(client, current, { ...before?.spec, mode });
  if (before) return;
  await client.delete(kinds.Network, NETWORK_NAME).catch((error) => {
    // A Service has come to depend on it. It stays, disabled.
    if (!hasCode(error, 'FailedPrecondition')) throw error;
  });
}

/** Runs `work` with a signal that also aborts on Ctrl-C, which then does not end the process. */
async function interruptibly(timeoutMs: number, work: (signal: AbortSignal, interrupt: AbortSignal) => Promise<void>) {
  const interrupt = new AbortController();
  const onInterrupt = (): void => interrupt.abort();
  for (const name of INTERRUPTS) process.once(name, onInterrupt);
  try {
    await withDeadline(timeoutMs, (deadline) => work(AbortSignal.any([deadline, interrupt.signal]), interrupt.signal));
  } finally {
    for (const name of INTERRUPTS) process.off(name, onInterrupt);
  }
}

function reportEnabled(machines: readonly Node[], network: Network): void {
  for (const line of leftOut(machines, network)) console.error(`warning: ${line}`);
  const checked = counted(readyMembersOf(machines, network).length, 'node');
  console.log(`The pod network is enabled, with pods in ${network.spec?.podRange}, after a check by ${checked}.`);
  console.log('New pods join it. Running ones stay on host ports until they are replaced.');
}

export async function enable(client: BerthClient, { timeout, ...ranges }: EnableFlags): Promise<void> {
  const [before] = await Promise.all([client.get(kinds.Network, NETWORK_NAME), checkServers(client)]);
  const keepsRanges = RANGE_FIELDS.every((name) => !ranges[name] || ranges[name] === before?.spec?.[name]);
  if (before?.spec?.mode === 'Enabled' && keepsRanges) return console.log('The pod network is enabled already.');

  await interruptibly(timeout, async (signal, interrupt) => {
    // Nodes get their subnets before the check starts, so that each tries all of its peers.
    const spec = { ...ranges, mode: 'Disabled' };
    let network = await (before
      ? change(client, before, spec)
      : client.create(create(NetworkSchema, { metadata: { name: NETWORK_NAME }, spec })));
    try {
      let machines = await awaitMachines(client, signal, (all) => haveSubnets(all, network));
      // A Network that was deleted and made again repeats its generations, and old answers must not pass for new ones.
      const answered = new Set(machines.map(({ status }) => status?.network?.checkedGeneration));
      while (answered.has(metaOf(network).generation + 1)) {
        network = await change(client, network, { mode: 'Checking' });
        network = await change(client, network, { mode: 'Disabled' });
      }
      if (!signal.aborted) {
        network = await change(client, network, { mode: 'Checking' });
        machines = await awaitMachines(client, signal, (all) => haveChecked(all, network));
      }
      if (interrupt.aborted) throw new BerthError('Cancelled', 'interrupted, so the pod network was not enabled');
      const failures = failuresOf(machines, network);
      if (failures.length > 0) refuse(['the pod network was not enabled:', ...failures].join('\n  '));
      network = await change(client, network, { mode: 'Enabled' });
      reportEnabled(machines, network);
    } catch (error) {
      await undo(client, before, network).catch((cause) =>
        console.error(`warning: the Network was not put back as it was: ${messageOf(cause)}`),
      );
      throw error;
    }
  });
}

export async function disable(client: BerthClient): Promise<void> {
  const network = await client.get(kinds.Network, NETWORK_NAME);
  if (network === undefined || network.spec?.mode === 'Disabled') return console.log('The pod network is not enabled.');
  await change(client, network, { mode: 'Disabled' });
  console.log('The pod network is disabled. New pods get host ports, and those on it stay until they are replaced.');
  console.error("warning: tenants' new pods are not confined, and new pods that a NetworkPolicy selects will wait");
}
