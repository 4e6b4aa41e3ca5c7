import type { Command } from 'commander';
import { addAppOptions, followRelease, releaseArgument, withApp } from '../apps/app-session.ts';
import { addExamples } from '../options/common.ts';

function rollback(release: number | undefined, _options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const made = await session.apps.rollback({ ...session.target, release });
    await followRelease(session, made.release);
    console.log(`Rolled ${session.target.app} back, as v${made.release}`);
    console.error('That restored its code and config. Databases and volumes are not rolled back.');
  });
}

export function register(program: Command): void {
  const command = program
    .command('rollback')
    .description("Run an earlier release's build and config again, as a new release. Nothing is rebuilt.")
    .argument('[release]', 'default: the one that served before this one', releaseArgument)
    .action(rollback);
  addExamples(addAppOptions(command), 'berth rollback', 'berth rollback v12 -a shop');
}
