import { errnoOf } from '../libs/basics/errors/berth-error.ts';
import { exit } from '../libs/basics/process/exit.ts';
import { commandNameIn, moveEarlyOptions } from './options/early.ts';
import { reportFailure } from './output/failure.ts';
import { createProgram } from './program.ts';

/** Runs the command that this process was started with. */
export async function runProgram(): Promise<void> {
  // A reader that stops early, as `head` does, is not a failure.
  process.stdout.on('error', (error) => {
    if (errnoOf(error) !== 'EPIPE') throw error;
    void exit();
  });

  try {
    const args = process.argv.slice(2);
    const program = await createProgram(commandNameIn(args));
    await program.parseAsync(moveEarlyOptions(program, args), { from: 'user' });
  } catch (error) {
    reportFailure(error);
  }
}
