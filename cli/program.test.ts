import { readdirSync } from 'node:fs';
import type { Command } from 'commander';
import { expect, test } from 'vitest';
import { createProgram } from './program.ts';

function* commandsUnder(command: Command, path: string): Iterable<[string, Command]> {
  yield [path, command];
  for (const inner of command.createHelp().visibleCommands(command)) {
    if (inner.name() !== 'help') yield* commandsUnder(inner, `${path} ${inner.name()}`);
  }
}

function helpOf(command: Command): string {
  let text = '';
  command.configureOutput({ writeOut: (piece) => (text += piece) }).outputHelp();
  return text;
}

test('every file in commands/ is offered', async () => {
  const files = readdirSync(new URL('commands', import.meta.url)).filter((file) => !file.endsWith('.test.ts'));
  expect((await createProgram()).commands.map((command) => `${command.name()}.ts`).sort()).toEqual(files.sort());
});

test('the help of every command has an example that runs it', async () => {
  const commands = [...commandsUnder(await createProgram(), 'berth')];
  expect(commands.length).toBeGreaterThan(80);
  const lacking = commands.filter(([path, command]) => !helpOf(command).split('Examples:')[1]?.includes(path));
  expect(lacking.map(([path]) => path)).toEqual([]);
});
