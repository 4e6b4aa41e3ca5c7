import { type Command, Option } from 'commander';
import { type BerthClient, connect } from '../libs/client/client.ts';
import { DEFAULT_NAMESPACE } from '../libs/resources/kinds.ts';
import { shortOption } from './option-values.ts';

/** Runs a command's work against the cluster, and hangs up afterwards. */
export async function withClient<Result>(work: (client: BerthClient) => Promise<Result>): Promise<Result> {
  const client = await connect();
  try {
    return await work(client);
  } finally {
    client.close();
  }
}

export function addNamespaceOption(command: Command): Command {
  const option = new Option('-n, --namespace <name>', 'the namespace to work in');
  return command.addOption(option.argParser(shortOption).default(DEFAULT_NAMESPACE).env('BERTH_NAMESPACE'));
}

/** Ends a command's help with examples. */
export function addExamples(command: Command, ...examples: string[]): Command {
  return command.addHelpText('after', `\nExamples:\n${examples.map((example) => `  ${example}`).join('\n')}`);
}
