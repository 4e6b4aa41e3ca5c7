import type { Command } from 'commander';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { statusOf } from '../../libs/transport/commands/phases.ts';
import { withService } from '../connection/session.ts';
import { type OperationLogOptions, printLogs } from '../operations/logs.ts';
import {
  addReportOption,
  operationName,
  printReport,
  type ReportOptions,
  reportAndCheck,
  watchToEnd,
} from '../operations/watch.ts';
import { addExamples } from '../options/common.ts';
import { countOption } from '../options/values.ts';

interface Options extends ReportOptions {
  readonly detach?: boolean;
  readonly includeUnknown?: boolean;
}

function watch(name: string, options: Options): Promise<void> {
  return withService(OperationService, async (operations) =>
    reportAndCheck(await watchToEnd(operations, { name }), options),
  );
}

function logs(name: string, options: OperationLogOptions): Promise<void> {
  return withService(OperationService, (operations) => printLogs(operations, name, options));
}

function retry(name: string, options: Options): Promise<void> {
  return withService(OperationService, async (operations) => {
    const { operation } = await operations.retryOperation({ name, includeUnknown: options.includeUnknown });
    if (options.detach) console.log(`operation/${name} retried`);
    else reportAndCheck(await watchToEnd(operations, { name, uid: operation?.metadata?.uid }), options);
  });
}

function cancel(name: string, options: Options): Promise<void> {
  return withService(OperationService, async (operations) => {
    const { operation } = await operations.cancelOperation({ name });
    if (options.detach) return console.log(`operation/${name} is being cancelled`);
    const state = await watchToEnd(operations, { name, uid: operation?.metadata?.uid });
    printReport(state, options);
    const { phase } = statusOf(state.operation);
    const outcome = phase === 'Cancelled' ? 'cancelled' : `${phase.toLowerCase()} before it could be cancelled`;
    console.error(`operation/${name} ${outcome}`);
  });
}

export function register(program: Command): void {
  const operation = program
    .command('operation')
    .description('Follow, retry or cancel fleet commands. "berth get operations" lists them.');
  addExamples(operation, 'berth operation watch patch-fleet', 'berth operation retry patch-fleet');

  function add(name: string, description: string, ...examples: string[]): Command {
    const command = operation
      .command(name)
      .description(description)
      .argument('<name>', "the operation's name", operationName);
    return addExamples(command, ...examples);
  }

  const watching = add(
    'watch',
    "Show progress, then every node's result. Fails unless it succeeds.",
    'berth operation watch patch-fleet',
  );
  addReportOption(watching).action(watch);

  add(
    'logs',
    'Print what the steps wrote, from the nodes that hold it.',
    'berth operation logs patch-fleet -f',
    'berth operation logs patch-fleet --node node-1 --step upgrade > upgrade.log',
  )
    .option('--node <name>', 'only this node')
    .option('--step <name>', 'only this step')
    .option('-f, --follow', 'go on until the operation ends')
    .option('--offset <bytes>', 'start this far into the one log named', countOption)
    .action(logs);

  const retrying = add(
    'retry',
    'Run a failed or cancelled operation on the nodes where it has not succeeded.',
    'berth operation retry patch-fleet',
  )
    .option('--include-unknown', 'also where it timed out or its outcome is unknown, so that it may run twice')
    .option('-d, --detach', 'do not wait for the end');
  addReportOption(retrying).action(retry);

  const cancelling = add(
    'cancel',
    'Start no more nodes, and kill what is running. Nothing is rolled back.',
    'berth operation cancel patch-fleet',
  ).option('-d, --detach', 'do not wait for the end');
  addReportOption(cancelling).action(cancel);
}
