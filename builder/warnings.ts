import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { decodeText, normalizeText } from '../libs/basics/text/encoding.ts';
import { type BuildContext, has, run } from './build-context.ts';
import { complaintAbout, PIN_FILES, type Pin, pinsIn, type Tool, VERSION_COMMANDS } from './version-pins.ts';

/** Files of dependencies or their versions that a built-in build does not read, unless `unless` holds the same. */
const UNREAD = [
  { files: ['poetry.lock', 'uv.lock', 'pdm.lock', 'Pipfile.lock'], unless: ['requirements.txt'] },
  { files: ['bun.lock', 'bun.lockb'], unless: ['package-lock.json', 'yarn.lock', 'pnpm-lock.yaml'] },
  { files: ['Aptfile', '.buildpacks', '.slugignore'], unless: [] },
];

async function pinsOf(workshop: BuildContext, file: string): Promise<Pin[]> {
  try {
    const text = decodeText(await readFile(join(workshop.app, file)));
    return typeof text === 'string' ? pinsIn(file, normalizeText(text)) : [];
  } catch {
    // Most of these files are missing, and the build itself reports a package.json that it cannot read.
    return [];
  }
}

async function versionOf(workshop: BuildContext, tool: Tool): Promise<string | undefined> {
  const output = await run(workshop, VERSION_COMMANDS[tool], { capture: true, variables: workshop.config }).catch(
    () => '',
  );
  return /\d+\.\d+\.\d+/.exec(output)?.[0];
}

async function unmetPins(workshop: BuildContext): Promise<string[]> {
  const pins = (await Promise.all(PIN_FILES.map((file) => pinsOf(workshop, file)))).flat();
  const versions = new Map<Tool, string | undefined>();
  for (const { tool } of pins) if (!versions.has(tool)) versions.set(tool, await versionOf(workshop, tool));
  const complaints = pins.flatMap((pin) => complaintAbout(pin, versions.get(pin.tool)) ?? []);
  const advice =
    'Berth installs no language. For another version, use a Dockerfile or a buildpack, or install it on the nodes';
  return complaints.length > 0 ? [...new Set(complaints), advice] : [];
}

/** What the app's files ask for, and a built-in build does not do. */
export async function warningsFor(workshop: BuildContext): Promise<string[]> {
  const present = (files: readonly string[]): string[] => files.filter((file) => has(workshop, file));
  const unread = UNREAD.flatMap(({ files, unless }) => (present(unless).length > 0 ? [] : present(files)));
  const misnamed = has(workshop, 'Procfile')
    ? []
    : (await readdir(workshop.app)).filter((name) => /^procfile(\.txt)?$/i.test(name));
  return [
    ...(await unmetPins(workshop)),
    ...unread.map((file) => `${file} is not read, so the build does not follow it`),
    ...misnamed.map((name) => `${name} is not read; name it Procfile`),
  ];
}
