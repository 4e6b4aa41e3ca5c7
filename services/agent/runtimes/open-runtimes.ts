import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { openContainerRuntime } from './container/container-runtime.ts';
import { openProcessRuntime } from './process/process-runtime.ts';
import type { Runtime, RuntimeContext, RuntimeName } from './runtime.ts';

const ENGINE_POLL = { firstMs: 1_000, maxMs: 15_000 };

/** An engine often starts after the agent when a machine boots. Resolves once it is in `runtimes`, or `signal` aborts. */
export async function awaitContainerEngine(
  runtimes: Map<RuntimeName, Runtime>,
  context: RuntimeContext,
  signal: AbortSignal,
): Promise<void> {
  if (context.containers === undefined || context.containers.engine === 'off') return;
  // The reasons why there is no engine were logged at the start.
  const quiet = { ...context, log: context.log.child({}, { level: 'silent' }) };
  for (let polls = 1; !runtimes.has('container'); polls++) {
    await sleep(backoffMs(polls, ENGINE_POLL), signal);
    if (signal.aborted) return;
    const found = await openContainerRuntime(quiet).catch(() => undefined);
    quiet.log.level = found ? context.log.level : 'silent';
    if (found) runtimes.set(found.name, found);
  }
}

/** The runtimes this machine has. */
export async function openRuntimes(context: RuntimeContext): Promise<Map<RuntimeName, Runtime>> {
  const opened = await Promise.all([openProcessRuntime(context), openContainerRuntime(context)]);
  return new Map(opened.flatMap((runtime) => (runtime ? [[runtime.name, runtime] as const] : [])));
}
