import { Command } from 'commander';
import { expect, test } from 'vitest';
import { commandNameIn, moveEarlyOptions } from './early.ts';

const program = new Command('berth');
program.command('get');
program.command('exec');
program.command('rollout').command('undo');

test.each([
  ['-n shop get pods', 'get -n shop pods'],
  ['--namespace=shop -A -ojson get pods', 'get --namespace=shop -A -ojson pods'],
  ['-n get get pods -n later', 'get -n get pods -n later'],
  ['-n shop rollout undo deploy/web', 'rollout undo -n shop deploy/web'],
  ['rollout -n shop undo deploy/web', 'rollout undo -n shop deploy/web'],
  ['-n shop exec web -- ls -l undo', 'exec -n shop web -- ls -l undo'],
  ['--context prod rollout undo x', 'rollout undo --context prod x'],
  ['-n shop gte pods', 'gte pods'],
  ['--version', '--version'],
  ['-n', '-n'],
])('"%s" is read as "%s"', (given, read) => {
  expect(moveEarlyOptions(program, given.split(' ')).join(' ')).toBe(read);
});

test("an option's value is not taken for the command", () => {
  expect(commandNameIn(['-n', 'up', 'get', 'pods'])).toBe('get');
});
