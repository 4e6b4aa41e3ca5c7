import { announceReady } from '../lifecycle/detach.ts';
import { type HostOptions, hostUntilExit } from '../lifecycle/shutdown.ts';
import type { MachineOptions } from '../machine.ts';

/** `berth agent`: runs this machine's agent and router until it is told to stop, then ends the process. */
export function runNode(options: Omit<MachineOptions, 'log' | 'teardown'> & HostOptions): Promise<never> {
  return hostUntilExit(options, async ({ log, teardown, stop }) => {
    teardown.add((await import('../lifecycle/heap-trimmer.ts')).startHeapTrimmer());
    const { startMachine } = await import('../machine.ts');
    const starting = startMachine({ ...options, log, teardown });
    const machine = await Promise.race([starting, stop.then(() => undefined)]);
    if (machine === undefined) return;
    announceReady(`${machine.name} has started: HTTP on ${machine.httpAddress}, state in ${options.home}`);
    if (await Promise.race([machine.ready(), stop.then(() => false)])) console.log(`${machine.name} is ready`);
    if ((await stop) === 'SIGINT') {
      console.error("Stopping the node's pods, then its agent.");
      await machine.stopPods();
    }
    await machine.monitor.drain();
  });
}
