import { CommanderError } from 'commander';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';

const EXIT_FAILURE = 1;
const EXIT_USAGE = 2;

/** Prints the error, unless Commander already has, and sets the exit status. */
export function reportFailure(error: unknown): void {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT_USAGE;
  else {
    console.error(error instanceof BerthError ? `error: ${error.message}` : error);
    process.exitCode = EXIT_FAILURE;
  }
}
