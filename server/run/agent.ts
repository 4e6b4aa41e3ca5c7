import { createLogger } from '../../libs/basics/process/logger.ts';
import { takeProcessLock } from '../../libs/basics/process/process-lock.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { UP_LOCK } from '../bus-and-keys.ts';
import { announceReady } from '../lifecycle/detach.ts';
import { hostUntilExit, type Reporting, stopRequested } from '../lifecycle/shutdown.ts';
import type { MachineOptions } from '../machine.ts';
import type { processSettings } from '../settings.ts';

/** `berth agent`: runs this machine's agent and router until it is told to stop, then ends the process. */
export async function runNode(
  options: Omit<MachineOptions, 'log' | 'teardown'> &
    Pick<ValuesOf<typeof processSettings>, 'logLevel'> &
    Pick<Reporting, 'reportFailure'>,
): Promise<never> {
  const { home } = options;
  const lock = await takeProcessLock(home, UP_LOCK, `Berth is already running in ${home}`);
  const stop = stopRequested();
  const log = createLogger({ level: options.logLevel });
  return hostUntilExit({ log, reportFailure: options.reportFailure }, async (teardown) => {
    teardown.add({ close: lock.release });
    const { startMachine } = await import('../machine.ts');
    const starting = startMachine({ ...options, log, teardown });
    const machine = await Promise.race([starting, stop.then(() => undefined)]);
    if (machine) {
      announceReady(`${machine.name} has started: HTTP on ${machine.httpAddress}, state in ${home}`);
      if (await Promise.race([machine.ready(), stop.then(() => false)])) console.log(`${machine.name} is ready`);
      if ((await stop) === 'SIGINT') {
        console.error("Stopping the node's pods, then its agent.");
        await machine.stopPods();
      }
      await machine.monitor.drain();
    }
  });
}
