import { join } from 'node:path';
import { AttemptOrderSchema, LogReplySchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { BusMessage } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { isWellFormed, ORDERS_TOPIC, TIMEOUT_MAX_SECONDS } from '../../../libs/transport/commands/protocol.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { LocalNode } from '../node/local-node.ts';
import type { AgentSettings } from '../settings.ts';
import { coalesced, hasProc, readFromProc, readFromPs } from '../system/process-table.ts';
import { runAttempt } from './attempt.ts';
import { renderFile } from './file-renderer.ts';
import { openJournal } from './journal.ts';
import type { AttemptEnd } from './outcome.ts';
import { createProcessFamily, type ProcessFamily } from './process-family.ts';
import { type CommandRegistry, createCommandRegistry } from './registry.ts';
import { createResponder, type Responder } from './responder.ts';
import { createStepSecrets } from './secrets.ts';
import { createStepLogs, type StepLogs } from './step-logs.ts';

const PRUNE_PERIOD_MS = 10 * 60_000;
const DAY_MS = 86_400_000;
const JOURNAL_RETENTION = { ageMaxMs: TIMEOUT_MAX_SECONDS * 1000 + DAY_MS, filesMax: 20_000, bytesMax: 2 ** 30 };
const LOG_RETENTION = { filesMax: 10_000, bytesMax: 2 ** 30 };
const TURNED_OFF: AttemptEnd = {
  phase: 'Failed',
  reason: 'CommandsOff',
  message: 'this agent has commands turned off',
};

type CommandSettings = Pick<AgentSettings, 'commands' | 'commandKillGrace' | 'commandLogSize' | 'commandLogTtl'>;

interface NodeCommands extends CommandRegistry {
  /** Serves orders until the term ends, and then kills what is still running. */
  serve(term: Term): void;
}

/** Handles one message from a node's orders subject. A request that cannot be served is answered with the error. */
export async function answerOrder(
  { data, respond }: BusMessage,
  responder: Responder,
  logs: Pick<StepLogs, 'read'>,
): Promise<void> {
  try {
    const order = fromBinary(AttemptOrderSchema, data);
    if (order.kind.case !== 'readLog' || !isWellFormed(order.attempt)) await responder.receive(order);
    else respond(toBinary(LogReplySchema, { part: await logs.read(order.attempt, order.kind.value) }));
  } catch (error) {
    respond(toBinary(LogReplySchema, { error: messageOf(error) }));
    throw error;
  }
}

export function createNodeCommands(
  { name: node, folder: nodeFolder, bus, api, log }: Pick<LocalNode, 'name' | 'folder' | 'bus' | 'api' | 'log'>,
  settings: CommandSettings,
): NodeCommands {
  const folder = join(nodeFolder, 'commands');
  const registry = createCommandRegistry();
  registry.addRenderer('file', renderFile);
  const logs = createStepLogs(join(folder, 'logs'), { limitBytes: settings.commandLogSize, log });
  const secrets = createStepSecrets({ name: node, api, log });
  const killing = { processes: coalesced(hasProc() ? readFromProc : readFromPs), graceMs: settings.commandKillGrace };

  async function takeOrders(term: Term, signal: AbortSignal): Promise<void> {
    const journal = await openJournal(join(folder, 'journal'));
    const familyOf = (key: string): ProcessFamily => createProcessFamily(`${journal.id}.${key}`, killing);
    const environment = { node, folder: join(folder, 'work'), registry, logs, secrets, settings, familyOf };
    const responder = createResponder({
      bus,
      node,
      log,
      journal,
      secrets,
      refusal: settings.commands === 'off' ? TURNED_OFF : undefined,
      execute: (task) => runAttempt(task, environment),
    });
    for (const key of journal.interrupted) responder.recover(key, familyOf(key).terminate);
    term.addWorkerLoop('command retention', PRUNE_PERIOD_MS, async () => {
      await journal.prune(JOURNAL_RETENTION);
      await logs.prune({ ...LOG_RETENTION, ageMaxMs: settings.commandLogTtl });
    });
    const unsubscribe = bus.subscribe(subjects.node(node, ORDERS_TOPIC), (message) =>
      answerOrder(message, responder, logs),
    );
    await untilAborted(signal);
    unsubscribe();
    await responder.close();
  }

  return { ...registry, serve: (term) => term.addRunnable('commands', (signal) => takeOrders(term, signal)) };
}
