import { openContainerRuntime } from './container/container-runtime.ts';
import { openProcessRuntime } from './process/process-runtime.ts';
import type { Runtime, RuntimeContext, RuntimeName } from './runtime.ts';

export type Runtimes = ReadonlyMap<RuntimeName, Runtime>;

/** Resolves to undefined where the machine cannot run this sort of container. */
type OpenRuntime = (context: RuntimeContext) => Promise<Runtime | undefined>;

const openers: readonly OpenRuntime[] = [openProcessRuntime, openContainerRuntime];

/** The runtimes this machine has. */
export async function openRuntimes(context: RuntimeContext): Promise<Runtimes> {
  const opened = await Promise.all(openers.map((open) => open(context)));
  return new Map(opened.flatMap((runtime) => (runtime ? [[runtime.name, runtime] as const] : [])));
}
