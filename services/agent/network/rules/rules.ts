import { untilAborted } from '../../../../libs/basics/async/wait.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { runTool } from '../../system/shell.ts';
import type { RuleWriter } from '../machine-view.ts';
import { createPolicyRules } from '../policy/policy-rules.ts';
import { createBaseRules } from './base-rules.ts';
import { createTable, TABLE } from './table.ts';

export interface RulesOptions {
  readonly log: Logger;
  /** Called when `problems` has changed. */
  readonly onProblems: () => void;
  /** Runs a program on the machine. */
  readonly run?: typeof runTool;
}

export interface Rules extends RuleWriter {
  /** Resolves when all that was written before the call is in force. */
  commit(): Promise<void>;
  /** Until `signal` aborts, repairs the table, and keeps other firewalls open to pods. Call it after the first commit. */
  run(signal: AbortSignal): Promise<void>;
  /** What stands in the way of pods' traffic. */
  problems(): string[];
}

export function openRules({ run = runTool }: RulesOptions): Rules {
  const table = createTable((script) => run(['nft', '-f', '-'], script));
  const writers = [createBaseRules(table), createPolicyRules(table)];
  return {
    viewChanged(view) {
      for (const writer of writers) writer.viewChanged(view);
    },
    routesChanged(changes) {
      for (const writer of writers) writer.routesChanged(changes);
    },
    podChanged(uid) {
      for (const writer of writers) writer.podChanged(uid);
    },
    commit: table.commit,
    run: untilAborted,
    problems: () => [],
  };
}

/** Safe to repeat. */
export async function removeRules(run = runTool): Promise<void> {
  await run(['nft', '-f', '-'], `add table ${TABLE}\ndelete table ${TABLE}\n`);
}
