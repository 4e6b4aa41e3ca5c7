import { createScope, settlesWithin, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { StartError, type StartOptions } from '../../runtimes/runtime.ts';

const REASON = 'NetworkNotReady';
/** A shorter wait is not shown, since each change of the status is a write to the store. */
const QUIET_MS = 1_000;

/** Tells a pod's containers why its network keeps them waiting. The steps that it is given run one at a time. */
export interface NetworkWait {
  /** Does a step that may wait for, or fail because of, the node's network. */
  for<Result>(awaited: string, step: () => Promise<Result>): Promise<Result>;
  /** Shows those waits as one container's state, until `work` ends or that container is stopped. */
  showDuring<Result>(work: Promise<Result>, options: StartOptions): Promise<Result>;
}

export function createNetworkWait(): NetworkWait {
  let current = '';
  return {
    async for(awaited, step) {
      current = awaited;
      try {
        return await step();
      } catch (cause) {
        throw cause instanceof StartError ? cause : new StartError(REASON, messageOf(cause), { cause });
      } finally {
        current = '';
      }
    },
    async showDuring(work, { signal, onProgress }) {
      const showing = createScope(signal);
      const over = Promise.race([work, untilAborted(showing.signal)]);
      for (let shown = ''; !(await settlesWithin(QUIET_MS, over)); shown = current) {
        if (current && current !== shown) onProgress(REASON, `waiting for ${current}`);
      }
      showing.abort();
      signal.throwIfAborted();
      return work;
    },
  };
}
