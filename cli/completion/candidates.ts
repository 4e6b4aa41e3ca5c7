import type { Command, Option } from 'commander';
import { allKinds, DEFAULT_NAMESPACE, findKind, type Kind, kinds } from '../../libs/model/resources/kinds.ts';

type ListNames = (kind: Kind, namespace: string) => Promise<string[]>;

/** What an argument or an option of this name stands for, in every command that has one. */
const KIND_NAMED: Readonly<Record<string, Kind>> = {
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

/** For an argument that is just called "name", by the command's first word. */
const KIND_OWNED: Readonly<Record<string, Kind>> = {
  addon: kinds.Addon,
  app: kinds.App,
  cluster: kinds.Cluster,
  operation: kinds.Operation,
};

interface Typed {
  command: Command;
  namespace: string;
  readonly operands: string[];
  /** The option whose value comes next. */
  awaiting?: Option;
}

function read(program: Command, words: readonly string[], namespace: string): Typed {
  const typed: Typed = { command: program, namespace, operands: [] };
  for (const [index, word] of words.entries()) {
    const { command, awaiting, operands } = typed;
    // Bash makes three words of "--output=json".
    if (word === '=') continue;
    typed.awaiting = undefined;
    if (['-n', '--namespace'].includes(words[index - (words[index - 1] === '=' ? 2 : 1)] ?? '')) typed.namespace = word;
    else if (awaiting) continue;
    else if (word.startsWith('-')) {
      typed.awaiting = command.options.find(({ required, short, long }) => required && [short, long].includes(word));
    } else {
      const inner = operands.length === 0 && command.commands.find((each) => each.name() === word);
      if (inner) typed.command = inner;
      else operands.push(word);
    }
  }
  return typed;
}

/** For "KIND NAME…" and "KIND/NAME…". */
async function targets({ operands, namespace }: Typed, partial: string, listNames: ListNames): Promise<string[]> {
  const prefix = /^[^/]*\//.exec(partial)?.[0] ?? '';
  const kind = findKind(prefix.slice(0, -1) || (operands[0] ?? ''));
  if (!kind) return allKinds.map(({ collection }) => collection);
  return (await listNames(kind, namespace)).map((name) => prefix + name);
}

async function allFor(typed: Typed, partial: string, listNames: ListNames): Promise<readonly string[]> {
  const { command, awaiting, operands, namespace } = typed;
  const namesOf = (kind: Kind | undefined) => (kind ? listNames(kind, namespace) : []);
  if (awaiting) return awaiting.argChoices ?? namesOf(KIND_NAMED[awaiting.name()]);
  const help = command.createHelp();
  if (partial.startsWith('-')) return help.visibleOptions(command).flatMap(({ long }) => long ?? []);
  if (command.commands.length > 0) return help.visibleCommands(command).map((each) => each.name());

  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[operands.length] ?? (last?.variadic ? last : undefined);
  if (!argument) return [];
  if (argument.name() === 'what' && argument.variadic) return targets(typed, partial, listNames);
  const kind = argument.name() === 'name' ? KIND_OWNED[command.parent?.name() ?? ''] : KIND_NAMED[argument.name()];
  return argument.argChoices ?? namesOf(kind);
}

/** What the last of `words` could become. With none, the shell offers files. */
export async function candidatesFor(
  words: readonly string[],
  { program, listNames, namespace = DEFAULT_NAMESPACE }: { program: Command; listNames: ListNames; namespace?: string },
): Promise<string[]> {
  const [before, partial = ''] = [words.slice(0, -1), words.at(-1)];
  // What follows "--" is another program's.
  if (before.includes('--')) return [];
  const all = await allFor(read(program, before, namespace), partial, listNames);
  return all.filter((candidate) => candidate.startsWith(partial));
}
