import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { createScope } from '../../../libs/basics/async/wait.ts';
import type { NodeContext } from '../pod/pod-context.ts';
import { openPodSet, type PodSet } from '../pod/pod-set.ts';
import { awaitContainerEngine, openRuntimes } from '../runtimes/open-runtimes.ts';
import type { ContainerContext } from '../runtimes/runtime.ts';

export const agentsFolder = (home: string): string => join(home, 'agent');

export interface OpenNode {
  readonly node: NodeContext;
  readonly pods: PodSet;
  /** Leaves the pods running. */
  close(): Promise<void>;
}

/** Opens the machine's runtimes and adopts the pods in the node's folder. Starts none until `pods.release()`. */
export async function openNode(
  given: Omit<NodeContext, 'runtimes' | 'signal'>,
  feed?: Pick<ContainerContext, 'bus' | 'routes'>,
): Promise<OpenNode> {
  const { folder, address: host, log, settings } = given;
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const scope = createScope();
  const { podLogSize: logFileBytes, withoutHostFeature: without, podCgroup } = settings;
  const containers = feed && {
    ...feed,
    engine: settings.containerEngine,
    names: settings.containerNames,
    api: given.api,
  };
  const context = { folder, host, log, containers, logFileBytes, without, podCgroup };
  const runtimes = await openRuntimes(context);
  const node = { ...given, runtimes, signal: scope.signal };
  const pods = await openPodSet(node);
  const engineWatch = awaitContainerEngine(runtimes, context, scope.signal);
  return {
    node,
    pods,
    async close() {
      scope.abort();
      await Promise.all([pods.settled(), engineWatch]);
      await Promise.all([...runtimes.values()].map((runtime) => runtime.close()));
    },
  };
}
