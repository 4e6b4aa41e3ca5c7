import { CommanderError } from 'commander';
import { BerthError, errnoOf } from '../libs/errors/berth-error.ts';
import { commandNameIn, moveEarlyOptions } from './early-options.ts';
import { createProgram } from './program.ts';

const EXIT_FAILURE = 1;
const EXIT_USAGE = 2;

// A reader that stops early, as `head` does, is not a failure.
process.stdout.on('error', (error) => {
  if (errnoOf(error) !== 'EPIPE') throw error;
  process.exit();
});

try {
  const args = process.argv.slice(2);
  const program = await createProgram(commandNameIn(args));
  await program.parseAsync(moveEarlyOptions(program, args), { from: 'user' });
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT_USAGE;
  else {
    console.error(error instanceof BerthError ? `error: ${error.message}` : error);
    process.exitCode = EXIT_FAILURE;
  }
}
