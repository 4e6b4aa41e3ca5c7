import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, refuse } from '../libs/basics/errors/berth-error.ts';
import { announce, type BuildContext, type Built, run } from './build-context.ts';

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

async function checkOut(workshop: BuildContext, buildpack: string, folder: string): Promise<void> {
  const [url = '', ref = 'HEAD'] = buildpack.split('#');
  const options = { label: `fetching the buildpack ${buildpack}: git`, variables: { GIT_TERMINAL_PROMPT: '0' } };
  await run(workshop, ['git', 'init', '--quiet', '--initial-branch=main', folder], options);
  const git = (...args: string[]): Promise<string> => run(workshop, ['git', '-C', folder, ...args], options);
  // Submodules' URLs may be relative to it.
  await git('remote', 'add', '--', 'origin', url);
  await git('fetch', '--quiet', '--depth=1', '--', 'origin', ref);
  await git('checkout', '--quiet', 'FETCH_HEAD');
  if (existsSync(join(folder, '.gitmodules'))) await git('submodule', '--quiet', 'update', '--init', '--recursive');
}

/** Heroku's contract: each must detect the app, each sees the `export` files before it, and the last sets defaults. */
export async function buildByBuildpacks(workshop: BuildContext, buildpacks: readonly string[]): Promise<Built> {
  const { app, cache, scratch, config } = workshop;
  const configFolder = join(scratch, 'config');
  await mkdir(configFolder, { mode: 0o700 });
  for (const [name, value] of Object.entries(config)) await writeFile(join(configFolder, name), value);

  let built: Built = { language: '', defaults: new Map() };
  let exported = '';
  for (const [index, buildpack] of buildpacks.entries()) {
    const folder = join(scratch, `buildpack-${index}`);
    const step = (name: string, args: string[], capture: boolean): Promise<string> =>
      run(workshop, ['bash', '-c', `${exported}exec "$@"`, 'bash', join(folder, 'bin', name), ...args], {
        capture,
        label: `bin/${name} of ${buildpack}`,
        variables: { BERTH_BUILDPACKS: scratch, STACK: config.STACK ?? 'heroku-24' },
      });
    await checkOut(workshop, buildpack, folder);
    const detected = await step('detect', [app], true).catch((error) => {
      if (!hasCode(error, 'FailedPrecondition')) throw error;
      return refuse(`the buildpack does not recognise this app: ${error.message}`);
    });
    const language = detected.trim().split('\n')[0]?.slice(0, 60) || 'Buildpack';
    announce(`${language} app detected`);
    await step('compile', [app, cache, configFolder], false);
    const released = existsSync(join(folder, 'bin', 'release')) ? await step('release', [app], true) : '';
    if (existsSync(join(folder, 'export'))) exported += `. "$BERTH_BUILDPACKS/buildpack-${index}/export"; `;
    built = { language, defaults: defaultProcessesIn(released) };
  }
  return built;
}
