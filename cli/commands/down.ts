import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { homeOf } from '../../libs/basics/process/home.ts';
import { stopBerth } from '../../server/run/down.ts';
import { addExamples } from '../options/common.ts';

async function down(): Promise<void> {
  const home = homeOf();
  if (!existsSync(home)) return console.log(`Nothing has run in ${home}.`);
  await stopBerth(home);
  console.log(`Berth and its local pods are stopped. Its state is kept in ${home}.`);
}

export function register(program: Command): void {
  const command = program
    .command('down')
    .description('Stop "berth up" and its local pods. Stored state is kept.')
    .action(down);
  addExamples(command, 'berth down');
}
