import { readdirSync } from 'node:fs';
import { Command, CommanderError } from 'commander';
import { BerthError, errnoOf } from '../libs/errors/berth-error.ts';
import { packagePath } from '../libs/service/package-path.ts';
import { packageVersion } from '../libs/service/version.ts';
import { commandNameIn, moveEarlyOptions } from './early-options.ts';

const EXIT_FAILURE = 1;
const EXIT_USAGE = 2;

/** Each file in commands/ is named after its command and exports this. */
interface CommandModule {
  register(program: Command): void;
}

/** Loads only the command that was asked for, which keeps start-up short. */
async function registerCommands(program: Command, asked: string | undefined): Promise<void> {
  const names = readdirSync(packagePath('dist/cli/commands')).flatMap((file) => file.match(/^.*(?=\.js$)/) ?? []);
  for (const name of asked !== undefined && names.includes(asked) ? [asked] : names.sort()) {
    const command: CommandModule = await import(`./commands/${name}.ts`);
    command.register(program);
  }
}

// A reader that stops early, as `head` does, is not a failure.
process.stdout.on('error', (error) => {
  if (errnoOf(error) !== 'EPIPE') throw error;
  process.exit();
});

const program = new Command('berth')
  .description('Runs services, databases and fleet jobs on machines you own.')
  .version(packageVersion())
  .enablePositionalOptions()
  .exitOverride();

try {
  const args = process.argv.slice(2);
  await registerCommands(program, commandNameIn(args));
  await program.parseAsync(moveEarlyOptions(program, args), { from: 'user' });
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT_USAGE;
  else {
    console.error(error instanceof BerthError ? `error: ${error.message}` : error);
    process.exitCode = EXIT_FAILURE;
  }
}
