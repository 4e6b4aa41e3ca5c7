import { type Command, Option } from 'commander';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { DEFAULT_NAMESPACE } from '../../libs/model/resources/kinds.ts';
import { LOCAL_CLUSTER } from '../../libs/transport/bus/subjects.ts';
import { shortOption } from '../options/values.ts';

/** Runs a command's work against the cluster, and hangs up afterwards. */
export async function withClient<Result>(
  work: (client: BerthClient) => Promise<Result>,
  { cluster }: { cluster?: string } = {},
): Promise<Result> {
  const client = await connect({ cluster });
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

export function addClusterOption(command: Command): Command {
  return command.option('--cluster <name>', 'ask about an attached Kubernetes cluster', (name) =>
    name === LOCAL_CLUSTER ? '' : name,
  );
}

/** Ends a command's help with examples. */
export function addExamples(command: Command, ...examples: string[]): Command {
  return command.addHelpText('after', `\nExamples:\n${examples.map((example) => `  ${example}`).join('\n')}`);
}
