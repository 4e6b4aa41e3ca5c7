import { randomUUID } from 'node:crypto';
import type { AttemptOutcome } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { nodeOfSubject, subjects } from '../../../libs/transport/bus/subjects.ts';
import { ORDERS_TOPIC } from '../../../libs/transport/commands/protocol.ts';
import { answerOrder } from '../commands/commands.ts';
import type { AttemptJournal } from '../commands/journal.ts';
import { outcomeOf } from '../commands/outcome.ts';
import { createResponder, type Responder } from '../commands/responder.ts';

const REMEMBERED_MAX = 32;
const NOTHING_RUN = outcomeOf({ phase: 'Succeeded', reason: 'Simulated', message: 'simulated, so nothing was run' });
const NO_LOGS = { read: async () => ({ content: new Uint8Array(), size: 0n }) };

function createMemoryJournal(): AttemptJournal {
  const outcomes = new Map<string, AttemptOutcome>();
  return {
    id: randomUUID(),
    has: (key) => outcomes.has(key),
    async begin() {},
    async end(key, outcome) {
      outcomes.set(key, outcome);
      const [oldest = ''] = outcomes.keys();
      if (outcomes.size > REMEMBERED_MAX) outcomes.delete(oldest);
    },
    outcome: async (key) => outcomes.get(key),
  };
}

/** Answers for simulated nodes with the real protocol, and runs nothing. Returns the function that stops it. */
export function simulateCommands(
  { bus, log }: { bus: Bus; log: Logger },
  isSimulated: (node: string) => boolean,
): () => void {
  const responders = new Map<string, Responder>();
  const execute = async (): Promise<AttemptOutcome> => NOTHING_RUN;
  return bus.subscribe(subjects.everyNode(ORDERS_TOPIC), async (message) => {
    const node = nodeOfSubject(message.subject);
    if (!isSimulated(node)) return;
    const responder =
      responders.get(node) ?? createResponder({ bus, node, log, execute, journal: createMemoryJournal() });
    responders.set(node, responder);
    await answerOrder(message, responder, NO_LOGS);
  });
}
