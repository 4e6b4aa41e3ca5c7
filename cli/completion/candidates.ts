import type { Command, Option } from 'commander';
import { allKinds, DEFAULT_NAMESPACE, findKind, type Kind, kinds } from '../../libs/model/resources/kinds.ts';

type ListNames = (kind: Kind, namespace: string) => Promise<string[]>;

/** The kind that an argument or option of this name refers to, in every command. */
const KIND_BY_PARAMETER: Readonly<Record<string, Kind>> = {
  namespace: kinds.Namespace,
  app: kinds.App,
  pod: kinds.Pod,
  pods: kinds.Pod,
  node: kinds.Node,
  nodes: kinds.Node,
  claim: kinds.PersistentVolumeClaim,
  cluster: kinds.Cluster,
  class: kinds.StorageClass,
};

/** The kind that an argument called "name" refers to, by its parent command. */
const KIND_BY_COMMAND: Readonly<Record<string, Kind>> = {
  addon: kinds.Addon,
  app: kinds.App,
  cluster: kinds.Cluster,
  operation: kinds.Operation,
};

interface ParsedLine {
  command: Command;
  namespace: string;
  readonly operands: string[];
  /** The option whose value comes next. */
  awaiting?: Option;
}

function parseLine(program: Command, words: readonly string[], namespace: string): ParsedLine {
  const line: ParsedLine = { command: program, namespace, operands: [] };
  for (const [index, word] of words.entries()) {
    const { command, awaiting, operands } = line;
    // Bash makes three words of "--output=json".
    if (word === '=') continue;
    line.awaiting = undefined;
    if (['-n', '--namespace'].includes(words[index - (words[index - 1] === '=' ? 2 : 1)] ?? '')) line.namespace = word;
    else if (awaiting) continue;
    else if (word.startsWith('-')) {
      line.awaiting = command.options.find(({ required, short, long }) => required && [short, long].includes(word));
    } else {
      const inner = operands.length === 0 && command.commands.find((each) => each.name() === word);
      if (inner) line.command = inner;
      else operands.push(word);
    }
  }
  return line;
}

/** For "KIND NAME…" and "KIND/NAME…". */
async function targets({ operands, namespace }: ParsedLine, partial: string, listNames: ListNames): Promise<string[]> {
  const prefix = /^[^/]*\//.exec(partial)?.[0] ?? '';
  const kind = findKind(prefix.slice(0, -1) || (operands[0] ?? ''));
  if (!kind) return allKinds.map(({ collection }) => collection);
  return (await listNames(kind, namespace)).map((name) => prefix + name);
}

async function unfilteredCandidates(
  line: ParsedLine,
  partial: string,
  listNames: ListNames,
): Promise<readonly string[]> {
  const { command, awaiting, operands, namespace } = line;
  const namesOf = (kind: Kind | undefined) => (kind ? listNames(kind, namespace) : []);
  if (awaiting) return awaiting.argChoices ?? namesOf(KIND_BY_PARAMETER[awaiting.name()]);
  const help = command.createHelp();
  if (partial.startsWith('-')) return help.visibleOptions(command).flatMap(({ long }) => long ?? []);
  if (command.commands.length > 0) return help.visibleCommands(command).map((each) => each.name());

  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[operands.length] ?? (last?.variadic ? last : undefined);
  if (!argument) return [];
  if (argument.name() === 'what' && argument.variadic) return targets(line, partial, listNames);
  const kind =
    argument.name() === 'name' ? KIND_BY_COMMAND[command.parent?.name() ?? ''] : KIND_BY_PARAMETER[argument.name()];
  return argument.argChoices ?? namesOf(kind);
}

/** The completions of the last of `words`. If there are none, the shell offers files. */
export async function candidatesFor(
  words: readonly string[],
  { program, listNames, namespace = DEFAULT_NAMESPACE }: { program: Command; listNames: ListNames; namespace?: string },
): Promise<string[]> {
  const [before, partial = ''] = [words.slice(0, -1), words.at(-1)];
  // The words after "--" belong to another program.
  if (before.includes('--')) return [];
  const all = await unfilteredCandidates(parseLine(program, before, namespace), partial, listNames);
  return all.filter((candidate) => candidate.startsWith(partial));
}
