import type { Command } from 'commander';

/** The options that kubectl users put before a command's name, often through an alias. */
const BEFORE_ITS_VALUE = /^(-[nol]|--namespace|--output|--selector|--context)$/;
const ONE_WORD = /^(-A|--all-namespaces|-[nol].+|--(namespace|output|selector|context)=.*)$/s;

function splitEarly(args: readonly string[]): [early: string[], rest: string[]] {
  let count = 0;
  for (let word = args[0] ?? ''; ; word = args[count] ?? '') {
    if (BEFORE_ITS_VALUE.test(word)) count += 2;
    else if (ONE_WORD.test(word)) count += 1;
    else return [args.slice(0, count), args.slice(count)];
  }
}

export function commandNameIn(args: readonly string[]): string | undefined {
  return splitEarly(args)[1][0];
}

/** Moves early options behind the innermost command's name: "-n a rollout undo x" becomes "rollout undo -n a x". */
export function moveEarlyOptions(command: Command, args: readonly string[]): string[] {
  const [early, [name = '', ...rest]] = splitEarly(args);
  const inner = command.commands.find((each) => [each.name(), ...each.aliases()].includes(name));
  if (inner) return [name, ...moveEarlyOptions(inner, [...early, ...rest])];
  // Drop the early options, so that Commander reports the mistyped command and not them.
  return command.parent === null && name !== '' ? [name, ...rest] : [...args];
}
