import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, refuse } from '../libs/basics/errors/berth-error.ts';
import { type BuildContext, type BuildOutput, printHeading, run } from './build-context.ts';

function unquote(value: string): string {
  if (/^'.*'$/.test(value)) return value.slice(1, -1).replaceAll("''", "'");
  return /^".*"$/.test(value) ? value.slice(1, -1).replace(/\\(["\\])/g, '$1') : value;
}

/** The `default_process_types` of the YAML that bin/release prints, which buildpacks write one to a line. */
export function defaultProcessesIn(yaml: string): Map<string, string> {
  const block = /^default_process_types:[ \t]*\n((?:(?:[ \t].*)?(?:\n|$))*)/m.exec(yaml.replaceAll('\r', ''))?.[1];
  const entries = (block ?? '').matchAll(/^[ \t]+([-\w]+):[ \t]+(\S.*)$/gm);
  return new Map([...entries].map(([, type = '', command = '']) => [type, unquote(command.trim())]));
}

async function checkOut(build: BuildContext, buildpack: string, folder: string): Promise<void> {
  const [url = '', ref = 'HEAD'] = buildpack.split('#');
  const options = { label: `fetching the buildpack ${buildpack}: git`, variables: { GIT_TERMINAL_PROMPT: '0' } };
  await run(build, ['git', 'init', '--quiet', '--initial-branch=main', folder], options);
  const git = (...args: string[]): Promise<string> => run(build, ['git', '-C', folder, ...args], options);
  // Submodules' URLs may be relative to this remote.
  await git('remote', 'add', '--', 'origin', url);
  await git('fetch', '--quiet', '--depth=1', '--', 'origin', ref);
  await git('checkout', '--quiet', 'FETCH_HEAD');
  if (existsSync(join(folder, '.gitmodules'))) await git('submodule', '--quiet', 'update', '--init', '--recursive');
}

/**
 * Follows Heroku's contract: every buildpack must detect the app, each gets the `export` files of those before it, and
 * the last sets the default process types.
 */
export async function buildByBuildpacks(build: BuildContext, buildpacks: readonly string[]): Promise<BuildOutput> {
  const { app, cache, scratch, config } = build;
  const configFolder = join(scratch, 'config');
  await mkdir(configFolder, { mode: 0o700 });
  for (const [name, value] of Object.entries(config)) await writeFile(join(configFolder, name), value);

  let output: BuildOutput = { language: '', defaults: new Map() };
  let exported = '';
  for (const [index, buildpack] of buildpacks.entries()) {
    const folder = join(scratch, `buildpack-${index}`);
    const runScript = (name: string, args: string[], capture: boolean): Promise<string> =>
      run(build, ['bash', '-c', `${exported}exec "$@"`, 'bash', join(folder, 'bin', name), ...args], {
        capture,
        label: `bin/${name} of ${buildpack}`,
        variables: { BERTH_BUILDPACKS: scratch, STACK: config.STACK ?? 'heroku-24' },
      });
    await checkOut(build, buildpack, folder);
    const detected = await runScript('detect', [app], true).catch((error) => {
      if (!hasCode(error, 'FailedPrecondition')) throw error;
      return refuse(`the buildpack does not recognise this app: ${error.message}`);
    });
    const language = detected.trim().split('\n')[0]?.slice(0, 60) || 'Buildpack';
    printHeading(`${language} app detected`);
    await runScript('compile', [app, cache, configFolder], false);
    const released = existsSync(join(folder, 'bin', 'release')) ? await runScript('release', [app], true) : '';
    if (existsSync(join(folder, 'export'))) exported += `. "$BERTH_BUILDPACKS/buildpack-${index}/export"; `;
    output = { language, defaults: defaultProcessesIn(released) };
  }
  return output;
}
