import { type AttemptId, type AttemptReport, StepSecretService } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import type { LocalNode } from '../node/local-node.ts';

const RETRY = { firstMs: 50, maxMs: 2_000 };

/** Carries secret outputs through `api`, so that none crosses the bus. */
export interface StepSecrets {
  /** Keeps trying, since the leader may be changing. Once `signal` aborts, throws the last error. */
  fetchInput(attempt: AttemptId, signal: AbortSignal): Promise<Uint8Array>;
  /** Tries once: the leader asks again until it has the outcome. */
  sendReport(key: string, report: AttemptReport): void;
}

export function createStepSecrets({ name: node, api, log }: Pick<LocalNode, 'name' | 'api' | 'log'>): StepSecrets {
  const client = createClient(StepSecretService, api);
  const sending = new Set<string>();

  return {
    async fetchInput(attempt, signal) {
      let failure: unknown;
      for (let failures = 1; ; failures++) {
        try {
          return (await client.getInput({ node, attempt }, { signal })).input;
        } catch (error) {
          if (signal.aborted) throw failure ?? error;
          failure = error;
          await sleep(backoffMs(failures, RETRY), signal);
        }
      }
    },
    sendReport(key, report) {
      if (sending.has(key)) return;
      sending.add(key);
      client
        .sendReport({ node, report })
        .catch((err) => log.warn({ err, attempt: key }, 'secret output not delivered yet'))
        .finally(() => sending.delete(key));
    },
  };
}
