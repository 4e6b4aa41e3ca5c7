import type { Command } from 'commander';
import { invalid } from '../../libs/basics/errors/berth-error.ts';
import type { ReadResult } from '../../libs/decisions/manifest/decode/document.ts';
import {
  formatProblem,
  inOrder,
  type Manifest,
  type ManifestProblem,
  throwIfRefused,
} from '../../libs/decisions/manifest/problems.ts';
import { shortOption } from '../options/values.ts';

interface FileOptions {
  readonly filename?: string[];
  readonly recursive?: boolean;
  readonly skipUnsupported?: boolean;
  readonly namespace?: string;
}

export function addFileOptions(command: Command): Command {
  const collect = (path: string, paths: string[] = []): string[] => [...paths, shortOption(path)];
  return command
    .option('-f, --filename <path>', 'a YAML or JSON file, a folder, or - for standard input; may be repeated', collect)
    .option('-R, --recursive', 'read subfolders too');
}

export function addSkipUnsupportedOption(command: Command): Command {
  return command.option(
    '--skip-unsupported',
    'go on without kinds that are unsafe to skip, such as CiliumNetworkPolicy',
  );
}

/** Prints the warnings, then throws if anything was refused. */
export function reportProblems(problems: readonly ManifestProblem[]): void {
  for (const problem of inOrder(problems)) if (problem.warning) console.error(`warning: ${formatProblem(problem)}`);
  throwIfRefused(problems);
}

/** Reads the files that -f names. Problems are returned, and not yet reported. */
export async function readFiles(command: Command, { skipUnsupported = false } = {}): Promise<ReadResult> {
  const { filename, namespace, ...options } = command.opts<FileOptions>();
  if (filename === undefined) return command.error('error: name the manifests with -f');
  const { readPaths } = await import('../../libs/decisions/manifest/read.ts');
  const asked = command.getOptionValueSource('namespace') === 'default' ? undefined : namespace;
  return readPaths(filename, { skipUnsupported, ...options, namespace: asked });
}

/**
 * Reads the manifests that -f names, prints the warnings, and throws an error that lists any mistakes. Objects that go
 * to the API are left as written, since its defaults depend on what is stored. For other uses, `admit` applies defaults
 * and validation here.
 */
export async function readManifests(command: Command, { admit = false } = {}): Promise<Manifest[]> {
  const result = await readFiles(command);
  const { admitAll } = await import('../../libs/decisions/manifest/read.ts');
  // A refused file never reaches the API, so validate it here, and report all its mistakes at once.
  const refused = result.problems.some(({ warning }) => !warning);
  const { manifests, problems } = admit || refused ? admitAll(result) : result;
  reportProblems(problems);
  if (manifests.length + problems.length === 0) invalid('the input holds no objects');
  return manifests;
}
