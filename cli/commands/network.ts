import { type Command, Option } from 'commander';
import { withClient } from '../connection/session.ts';
import { disable, type EnableFlags, enable } from '../network/enable.ts';
import { showStatus } from '../network/status.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { countOption, durationOption } from '../options/values.ts';

const CHECK_TIMEOUT_MS = 60_000;

export function register(program: Command): void {
  const network = program.command('network').description('See the pod network, and turn it on or off.');
  addExamples(network, 'berth network status', 'berth network enable');

  const status = network
    .command('status')
    .description("Show the ranges, how each node's pods are reached, and what is wrong.")
    .addOption(formatOption('in place of a table'))
    .action((flags: { output?: string }) => withClient((client) => showStatus(client, flags)));
  addExamples(status, 'berth network status');

  const enabling = network
    .command('enable')
    .description('Prove that the nodes reach each other, and then give new pods addresses. No pod is restarted.')
    .option('--pod-range <cidr>', 'the range for pods (default: a /11 that the server has no route to)')
    .option('--service-range <cidr>', 'the range for Services (default: such a /16)')
    .option('--subnet-prefix-length <number>', "of each node's part of the pod range (default: 24)", countOption)
    .addOption(
      new Option('--timeout <duration>', 'how long the nodes have to answer')
        .argParser(durationOption)
        .default(CHECK_TIMEOUT_MS, '1m'),
    )
    .action((flags: EnableFlags) => withClient((client) => enable(client, flags)));
  addExamples(enabling, 'berth network enable', 'berth network enable --pod-range 172.24.0.0/14');

  const disabling = network
    .command('disable')
    .description('Give new pods host ports. Pods that are on the pod network stay there until they are replaced.')
    .action(() => withClient(disable));
  addExamples(disabling, 'berth network disable');
}
