import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { decodeText, normalizeText } from '../libs/basics/text/encoding.ts';
import { type BuildContext, has, run } from './build-context.ts';
import { PIN_FILES, type Pin, pinsIn, type Tool, VERSION_COMMANDS, warningAbout } from './version-pins.ts';

/** Files that a built-in build ignores. There is no warning if one of `unless` is present, since it lists the same. */
const UNREAD = [
  { files: ['poetry.lock', 'uv.lock', 'pdm.lock', 'Pipfile.lock'], unless: ['requirements.txt'] },
  { files: ['bun.lock', 'bun.lockb'], unless: ['package-lock.json', 'yarn.lock', 'pnpm-lock.yaml'] },
  { files: ['Aptfile', '.buildpacks', '.slugignore'], unless: [] },
];

async function pinsOf(build: BuildContext, file: string): Promise<Pin[]> {
  try {
    const text = decodeText(await readFile(join(build.app, file)));
    return typeof text === 'string' ? pinsIn(file, normalizeText(text)) : [];
  } catch {
    // Most of these files are missing, and the build itself reports a package.json that it cannot read.
    return [];
  }
}

async function versionOf(build: BuildContext, tool: Tool): Promise<string | undefined> {
  const output = await run(build, VERSION_COMMANDS[tool], { capture: true, variables: build.config }).catch(() => '');
  return /\d+\.\d+\.\d+/.exec(output)?.[0];
}

async function unmetPins(build: BuildContext): Promise<string[]> {
  const pins = (await Promise.all(PIN_FILES.map((file) => pinsOf(build, file)))).flat();
  const versions = new Map<Tool, string | undefined>();
  for (const { tool } of pins) if (!versions.has(tool)) versions.set(tool, await versionOf(build, tool));
  const warnings = pins.flatMap((pin) => warningAbout(pin, versions.get(pin.tool)) ?? []);
  const advice =
    'Berth installs no language. For another version, use a Dockerfile or a buildpack, or install it on the nodes';
  return warnings.length > 0 ? [...new Set(warnings), advice] : [];
}

/** Warns of what the app's files ask for and a built-in build does not do. */
export async function warningsFor(build: BuildContext): Promise<string[]> {
  const present = (files: readonly string[]): string[] => files.filter((file) => has(build, file));
  const unread = UNREAD.flatMap(({ files, unless }) => (present(unless).length > 0 ? [] : present(files)));
  const misnamed = has(build, 'Procfile')
    ? []
    : (await readdir(build.app)).filter((name) => /^procfile(\.txt)?$/i.test(name));
  return [
    ...(await unmetPins(build)),
    ...unread.map((file) => `${file} is not read, so the build does not follow it`),
    ...misnamed.map((name) => `${name} is not read; name it Procfile`),
  ];
}
