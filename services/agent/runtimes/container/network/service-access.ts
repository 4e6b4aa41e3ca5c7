import type Docker from 'dockerode';
import type { PodIdentity } from '../../runtime.ts';

/** One way for containers to reach Services. */
export interface ServiceAccess {
  /** Serves a pod whose sandbox is running, until `leave`. Resolves to its /etc/hosts, if it is given one, which ends with `aliases`. */
  join(pod: PodIdentity, sandbox: Docker.ContainerInspectInfo, aliases: string): Promise<string | undefined>;
  leave(pod: PodIdentity): Promise<void>;
  /** Works until `signal` aborts, then lets go of every pod. */
  run(signal: AbortSignal): Promise<void>;
}

/** The sandbox's address and gateway on the engine's network. They are empty under some engines without root. */
export function addressesOf({ NetworkSettings }: Docker.ContainerInspectInfo): { address: string; gateway: string } {
  const [network] = Object.values(NetworkSettings.Networks ?? {});
  return { address: network?.IPAddress ?? '', gateway: network?.Gateway ?? '' };
}
