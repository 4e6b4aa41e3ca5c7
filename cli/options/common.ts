import { type Command, Option } from 'commander';
import { DEFAULT_NAMESPACE } from '../../libs/model/resources/kinds.ts';
import { LOCAL_CLUSTER } from '../../libs/transport/bus/subjects.ts';
import { durationOption, shortOption } from './values.ts';

export function addNamespaceOption(command: Command): Command {
  const option = new Option('-n, --namespace <name>', 'the namespace to work in');
  return command.addOption(option.argParser(shortOption).default(DEFAULT_NAMESPACE).env('BERTH_NAMESPACE'));
}

export function addSelectorOption(command: Command): Command {
  return command.option(
    '-l, --selector <selector>',
    'only objects with these labels, such as app=web,tier!=db',
    shortOption,
  );
}

export function addAllNamespacesOption(command: Command): Command {
  return command.option('-A, --all-namespaces', 'look in every namespace');
}

export function addClusterOption(command: Command): Command {
  return command.option('--cluster <name>', 'ask about an attached Kubernetes cluster', (name) =>
    name === LOCAL_CLUSTER ? '' : name,
  );
}

export function addTimeoutOption(command: Command): Command {
  return command.option('--timeout <duration>', 'give up waiting after this long, such as 90s', durationOption);
}

/** -o, for a command that prints something else than objects. Objects have `addOutputOptions`. */
export function formatOption(description: string, formats: readonly string[] = ['json']): Option {
  return new Option('-o, --output <format>', description).choices(formats);
}

/** Ends a command's help with examples. */
export function addExamples(command: Command, ...examples: string[]): Command {
  return command.addHelpText('after', `\nExamples:\n${examples.map((example) => `  ${example}`).join('\n')}`);
}
