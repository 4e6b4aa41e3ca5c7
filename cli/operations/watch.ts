import type { Command } from 'commander';
import type { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { escapeUnsafe, printable } from '../../libs/basics/text/wording.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { followOperation, type OperationState } from '../../libs/transport/commands/follow.ts';
import { countResults, describeCounts, statusOf } from '../../libs/transport/commands/phases.ts';
import type { Client } from '../../libs/transport/rpc/client.ts';
import { formatOption } from '../options/common.ts';
import { showProgress } from './progress.ts';
import { formatReport, reportAsJson } from './report.ts';

const EXIT_INTERRUPTED = 130;

export type OperationClient = Client<typeof OperationService>;

export interface ReportOptions {
  readonly output?: 'json';
  readonly dryRun?: boolean;
}

export function addReportOption(command: Command): Command {
  return command.addOption(formatOption("print every node's result as JSON"));
}

/** Also accepts "operation/NAME", as `get` prints it. */
export function operationName(text: string): string {
  return text.replace(/^(operations?|op)\//i, '');
}

export function printReport(state: OperationState, { output, dryRun }: ReportOptions): void {
  const json = (): string => `${escapeUnsafe(JSON.stringify(reportAsJson(state), undefined, 2))}\n`;
  process.stdout.write(output === 'json' ? json() : formatReport(state, { dryRun }));
}

/** Prints the results, and throws unless the operation succeeded. */
export function reportAndCheck(state: OperationState, options: ReportOptions): void {
  printReport(state, options);
  const { phase, message } = statusOf(state.operation);
  const subject = options.dryRun ? 'the dry run' : `operation/${metaOf(state.operation).name}`;
  if (phase === 'Succeeded') console.error(`${subject}: ${describeCounts(countResults(state.results))}`);
  else refuse(`${subject} ${phase === 'Failed' ? 'failed' : 'was stopped'}: ${printable(message)}`);
}

/** Shows progress until the operation ends. The operation goes on if this process is interrupted. */
export async function watchToEnd(
  operations: OperationClient,
  target: { name: string; uid?: string },
): Promise<OperationState> {
  const progress = showProgress();
  let reached = target.uid !== undefined;

  function onInterrupt(): void {
    progress.note(
      `operation/${target.name} goes on; follow or stop it with "berth operation watch|cancel ${target.name}"`,
    );
    process.exit(EXIT_INTERRUPTED);
  }

  process.once('SIGINT', onInterrupt);
  try {
    return await followOperation(operations, target, {
      onProgress(state) {
        reached = true;
        progress.update(state);
      },
      onInterruption(error) {
        if (!reached) throw error;
        progress.note(
          `warning: lost contact (${printable(error.message)}); the operation goes on, and so does this watch`,
        );
      },
    });
  } finally {
    process.off('SIGINT', onInterrupt);
    progress.close();
  }
}
