import type { Command } from 'commander';
import type { Release } from '../../gen/berth/v1/app_pb.ts';
import { numberOf, phaseOf } from '../../libs/model/apps/releases.ts';
import { addAppOptions, fetchReleases, followRelease, releaseArgument, withApp } from '../apps/app-session.ts';
import { addExamples } from '../options/common.ts';
import { countOption } from '../options/values.ts';
import { addOutputOptions, formatObjects, type OutputOptions } from '../output/objects.ts';

interface Options extends OutputOptions {
  readonly limit: number;
  readonly before?: number;
  readonly status?: string;
  readonly cause?: string;
}

function releases(number: number | undefined, options: Options, command: Command): Promise<void> {
  const { limit, before = Infinity, status, cause } = options;
  if (number !== undefined && options.output) command.error("error: -o is for the list; a release's output is text");
  const matches = (release: Release): boolean =>
    numberOf(release) < before &&
    (!status || phaseOf(release).toLowerCase() === status.toLowerCase()) &&
    (!cause || release.spec?.cause === cause);
  return withApp(command, async (session) => {
    if (number !== undefined) return followRelease(session, number, process.stdout);
    const found = (await fetchReleases(session)).filter(matches);
    const page = found.slice(0, limit);
    process.stdout.write(await formatObjects(page, options));
    const last = page.at(-1);
    if (found.length === 0) console.error(`No releases of ${session.target.app} were found.`);
    else if (last && found.length > limit)
      console.error(`${found.length - limit} more; go on with --before v${numberOf(last)}`);
  });
}

export function register(program: Command): void {
  const command = program
    .command('releases')
    .description("List an app's releases, newest first, or print one's build and release step.")
    .argument('[release]', 'print its output, follow it while it lasts, and fail if it did', releaseArgument)
    .option('--limit <count>', 'how many to list', countOption, 30)
    .option('--before <release>', 'only older ones', releaseArgument)
    .option('--status <phase>', 'only those in this phase, such as Failed')
    .option('--cause <cause>', 'only those made by git, github, folder, image, config or rollback')
    .action(releases);
  addExamples(addOutputOptions(addAppOptions(command)), 'berth releases -a hello', 'berth releases v3');
}
