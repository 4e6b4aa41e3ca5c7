import type Docker from 'dockerode';
import type { PodSetup, StartOptions } from '../../runtime.ts';
import { sandboxConfig } from '../container-config.ts';
import { createContainer, type Engine, inspect, sandboxNameOf } from '../engine/engine.ts';
import { ensureSandboxImage } from '../images/sandbox-image.ts';

/** Empty under some engines without root. */
export function addressOfSandbox({ NetworkSettings }: Docker.ContainerInspectInfo): string {
  return Object.values(NetworkSettings.Networks ?? {})[0]?.IPAddress ?? '';
}

export function gatewayOfSandbox({ NetworkSettings }: Docker.ContainerInspectInfo): string {
  return Object.values(NetworkSettings.Networks ?? {})[0]?.Gateway ?? '';
}

/** Returns what has a pod's sandbox running, whether it is new, was stopped by a reboot, or runs already. */
export function createSandboxStarter(
  engine: Engine,
  { host, extraHosts }: { host: string; extraHosts: string[] },
): (pod: PodSetup, options: StartOptions) => Promise<void> {
  // Shared, so that a burst of pods makes the image once. It is looked for again later, since it may be pruned.
  let image: Promise<string> | undefined;

  return async (pod, options) => {
    const name = sandboxNameOf(pod);
    const found = await inspect(engine, name);
    if (found?.State.Running) return;
    if (found === undefined) {
      image ??= ensureSandboxImage(engine, options).finally(() => {
        image = undefined;
      });
      await createContainer(engine, name, sandboxConfig(pod, await image, host, extraHosts));
    }
    await engine.docker.getContainer(name).start();
  };
}
