// Berth installs no language, so a build uses the versions that are installed where it runs. This file finds the app's
// version pins, and reports those that are not met.
import satisfies from 'semver/functions/satisfies.js';
import validRange from 'semver/ranges/valid.js';
import { quote } from '../libs/basics/text/wording.ts';

/** How to ask each tool for its version, by the name that is shown. */
export const VERSION_COMMANDS = {
  Node: ['node', '--version'],
  npm: ['npm', '--version'],
  Yarn: ['yarn', '--version'],
  pnpm: ['pnpm', '--version'],
  Bun: ['bun', '--version'],
  Deno: ['deno', '--version'],
  Python: ['python3', '--version'],
  Ruby: ['ruby', '--version'],
  PHP: ['php', '--version'],
  Go: ['go', 'version'],
  Java: ['java', '--version'],
} as const;

export type Tool = keyof typeof VERSION_COMMANDS;

export interface Pin {
  readonly file: string;
  readonly tool: Tool;
  /** As it is written. */
  readonly wanted: string;
}

/** The names that version managers and package.json use. */
const TOOLS = new Map<string, Tool>([
  ...(Object.keys(VERSION_COMMANDS) as Tool[]).map((tool) => [tool.toLowerCase(), tool] as const),
  ['nodejs', 'Node'],
  ['golang', 'Go'],
]);

/** A file's pins, each as a tool's name and a version. */
type PinReader = (text: string) => Iterable<readonly (string | undefined)[]>;

const matching =
  (pattern: RegExp, tool?: string): PinReader =>
  (text) =>
    [...text.matchAll(pattern)].map(({ groups }) => [tool ?? groups?.tool, groups?.wanted]);

const firstLine =
  (tool: string): PinReader =>
  (text) => [[tool, /^\s*([^\s#][^\n#]*)/m.exec(text)?.[1]?.trim()]];

const miseTools = matching(/^[ \t]*(?<tool>\w+) *= *(?:\[ *|\{ *version *= *)?["'](?<wanted>[^"'\n]+)/gm);

function packageJsonPins(text: string): ReturnType<PinReader> {
  const { engines, volta, packageManager, devEngines } = { ...JSON.parse(text) };
  const developed = [devEngines?.runtime, devEngines?.packageManager].flat();
  return [
    ...[engines, volta].flatMap((pins) => Object.entries<string>(pins ?? {})),
    String(packageManager).split(/[@+]/),
    ...developed.map((pin) => [pin?.name, pin?.version]),
  ];
}

const READERS: Readonly<Record<string, PinReader>> = {
  '.nvmrc': firstLine('node'),
  '.node-version': firstLine('node'),
  '.bun-version': firstLine('bun'),
  '.python-version': firstLine('python'),
  '.ruby-version': firstLine('ruby'),
  '.go-version': firstLine('go'),
  '.java-version': firstLine('java'),
  'runtime.txt': firstLine('python'),
  '.tool-versions': matching(/^[ \t]*(?<tool>\w+)[ \t]+(?<wanted>[^\s#]+)/gm),
  'mise.toml': miseTools,
  '.mise.toml': miseTools,
  'package.json': packageJsonPins,
  'pyproject.toml': matching(/^[ \t]*(?:requires-)?python *= *["'](?<wanted>[^"'\n]+)/gm, 'python'),
  'setup.py': matching(/\bpython_requires *= *["'](?<wanted>[^"'\n]+)/g, 'python'),
  'setup.cfg': matching(/^python_requires *= *(?<wanted>.+)/gm, 'python'),
  Pipfile: matching(/^[ \t]*python_(?:full_)?version *= *["'](?<wanted>[^"'\n]+)/gm, 'python'),
  'environment.yml': matching(/^[ \t]*- *python *(?<wanted>[=<>][^\s#]+)/gm, 'python'),
  Gemfile: matching(/^ruby +["'](?<wanted>[^"'\n]+)/gm, 'ruby'),
};

export const PIN_FILES = Object.keys(READERS);

export function pinsIn(file: string, text: string): Pin[] {
  return [...(READERS[file]?.(text) ?? [])].flatMap(([name = '', wanted]) => {
    const tool = TOOLS.get(name);
    return tool && typeof wanted === 'string' && wanted !== 'system' ? { file, tool, wanted } : [];
  });
}

/** One of Python's or Ruby's clauses as an npm range. `>3.9` lets in 3.9.1 there, and `~=3.9` every later 3. */
function rangeOf(clause: string): string {
  const [, operator, version = ''] = /^(~=|~>|===?|!=|<=|>) *([\d.*]+)$/.exec(clause) ?? [];
  const parts = version.split('.');
  const exact = [...parts, '0', '0'].slice(0, 3).join('.');
  if (operator === undefined) return clause;
  if (operator.startsWith('~')) return `>=${version} ${parts.slice(0, -1).join('.')}`;
  if (operator === '!=') return `<${exact} || >${exact}`;
  return operator.startsWith('=') ? exact : operator + exact;
}

/** Undefined if the pin is no version or range, such as "latest" or "pypy3.10". */
function isMet({ tool, wanted }: Pin, version: string): boolean | undefined {
  if (tool === 'Node' && wanted.toLowerCase() === `lts/${process.release.lts?.toLowerCase()}`) return true;
  const bare = wanted.replace(/^(c?python|ruby)-/i, '');
  const ranges =
    tool === 'Python' || tool === 'Ruby' ? bare.split(',').map((clause) => rangeOf(clause.trim())) : [bare];
  if (!ranges.every((range) => validRange(range))) return undefined;
  return ranges.every((range) => satisfies(version, range));
}

/** The warning for a pin that is not met. `version` is undefined for a tool that is not installed. */
export function warningAbout(pin: Pin, version: string | undefined): string | undefined {
  const asked = `${pin.file} asks for ${pin.tool} ${quote(pin.wanted)}`;
  if (version === undefined) return `${asked}, and the build has no ${pin.tool}`;
  const met = isMet(pin, version);
  return met ? undefined : `${asked}, ${met === false ? 'but' : 'which cannot be checked:'} the build has ${version}`;
}
