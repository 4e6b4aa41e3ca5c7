import { createScope, settlesWithin } from '../../../../libs/basics/async/wait.ts';
import { hostProcessesJoin, isAddonPod, joinsPodNetwork } from '../../../../libs/model/network/joins.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { runtimeNameOf, StartError } from '../../runtimes/runtime.ts';
import type { PodConfig } from '../config/pod-config.ts';
import type { NodeContext } from '../pod-context.ts';
import { type NetworkState, onHostPorts, type WantedPod } from '../pod-state.ts';

/** A static pod must start even if no server has ever answered, so it waits only this long for the first routes. */
const STATIC_WAIT_MS = 3_000;

export async function nodeTakes(
  { network }: NodeContext,
  { isStatic }: WantedPod,
  signal: AbortSignal,
): Promise<boolean> {
  if (network === undefined) return false;
  const asking = createScope(signal);
  try {
    const answer = network.takesPods(asking.signal);
    const takes = (!isStatic || (await settlesWithin(STATIC_WAIT_MS, answer))) && (await answer);
    // A wait that was cut short has decided nothing.
    signal.throwIfAborted();
    return takes;
  } finally {
    asking.abort();
  }
}

/** Fails, to be asked again, for a pod that needs the pod network on a node that lacks it. */
export async function chooseMode(
  node: NodeContext,
  pod: WantedPod,
  config: PodConfig,
  signal: AbortSignal,
): Promise<NetworkState> {
  const { spec, metadata } = pod;
  const origin = { isTenant: config.tenantUser !== 0, isAddon: isAddonPod(metadata.labels) };
  if (!joinsPodNetwork(spec, origin)) return onHostPorts();
  if (await nodeTakes(node, pod, signal)) {
    const processesJoin = hostProcessesJoin(spec, origin);
    const members = containersOf(spec).filter((each) => processesJoin || runtimeNameOf(each) === 'container');
    return { mode: 'pod-network', members: members.map(({ name }) => name) };
  }
  if (!config.needsPodNetwork) return onHostPorts();
  const why = node.network?.describe().status?.lacking || 'it is not enabled here yet';
  throw new StartError('NetworkNotReady', `the pod needs the pod network, which node ${node.name} lacks: ${why}`);
}
