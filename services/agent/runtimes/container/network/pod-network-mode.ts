import type { ContainerInspectInfo } from 'dockerode';
import { POD_NETWORK } from '../../../../../libs/model/network/addresses.ts';
import { networkNamespaceOf } from '../../network-namespace.ts';
import { StartError } from '../../runtime.ts';
import { belongsTo } from '../local-process.ts';
import type { SandboxMode } from './sandbox-mode.ts';

const MODE_LABEL = 'berth.pod.network';

export function isOnPodNetwork({ Config }: ContainerInspectInfo): boolean {
  return Config.Labels[MODE_LABEL] === POD_NETWORK;
}

/** The engine gives the sandbox an empty network and publishes nothing. The agent links that to the pod network. */
export const podNetworkMode: SandboxMode = {
  config: () => ({ Labels: { [MODE_LABEL]: POD_NETWORK }, HostConfig: { NetworkMode: 'none' } }),
  async join(_pod, { Id, State }) {
    const namespace = await networkNamespaceOf(State.Pid).catch(() => undefined);
    // Checked second, so that the process was still the sandbox when its namespace was read.
    if (namespace && (await belongsTo(State.Pid, Id))) return { namespace };
    throw new StartError('NetworkNotReady', "the process of the pod's sandbox is not visible to the agent");
  },
  leave: async () => {},
};
