import { readdirSync } from 'node:fs';
import { Command } from 'commander';
import { packagePath } from '../libs/service/package-path.ts';
import { packageVersion } from '../libs/service/version.ts';
import { addContextOption } from './contexts.ts';
import { addExamples } from './session.ts';

/** Each file in commands/ is named after its command and exports this. */
interface CommandModule {
  register(program: Command): void;
}

/** Has only the command that was asked for, which keeps start-up short, or all of them if that is none. */
export async function createProgram(asked?: string): Promise<Command> {
  const program = new Command('berth')
    .description('Runs services, databases and fleet jobs on machines you own.')
    .version(packageVersion())
    .enablePositionalOptions()
    .exitOverride();
  const names = readdirSync(packagePath('dist/cli/commands')).flatMap((file) => file.match(/^.*(?=\.js$)/) ?? []);
  for (const name of asked !== undefined && names.includes(asked) ? [asked] : names.sort()) {
    const command: CommandModule = await import(`./commands/${name}.ts`);
    command.register(program);
  }
  addContextOption(program);
  return addExamples(program, 'berth up --detach', 'berth apply -f shop.yaml --wait', 'berth node drain --help');
}
