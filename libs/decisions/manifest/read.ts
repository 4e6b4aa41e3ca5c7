import { equals } from '@bufbuild/protobuf';
import { getOrAdd } from '../../basics/collections/maps.ts';
import { errnoOf } from '../../basics/errors/berth-error.ts';
import { decodeText, normalizeText } from '../../basics/text/encoding.ts';
import { type AnyObject, kindOf } from '../../model/resources/kinds.ts';
import { limits } from '../../model/resources/limits.ts';
import { keyOf, metaOf } from '../../model/resources/metadata.ts';
import { describeBytes } from '../../model/resources/quantity.ts';
import { admit } from '../kinds/admit.ts';
import { type ReadOptions, type ReadResult, readDocument } from './decode/document.ts';
import { isHook } from './decode/hooks.ts';
import { explainReadFailure, filesAt, readBounded, STDIN } from './files.ts';
import { locate, type Manifest, type ManifestProblem, throwIfRefused } from './problems.ts';
import { parseDocuments } from './yaml/parse.ts';
import type { ParseProblem } from './yaml/tree.ts';

function problemInFile(file: string, problem: ParseProblem): ManifestProblem {
  return { warning: false, ...problem, file, subject: '', field: '' };
}

function readInto(result: ReadResult, content: string | Buffer, file: string, options: ReadOptions): void {
  if (Buffer.byteLength(content) > limits.fileBytes) {
    const message = `is larger than ${describeBytes(limits.fileBytes)}; split it into several files`;
    result.problems.push(problemInFile(file, { line: 0, message }));
    return;
  }
  const text = typeof content === 'string' ? content : decodeText(content);
  const { documents, problems } =
    typeof text === 'string' ? parseDocuments(normalizeText(text)) : { documents: [], problems: [text] };
  for (const problem of problems) result.problems.push(problemInFile(file, problem));
  for (const document of documents) readDocument(document, file, options, result);
}

/**
 * Two equal copies of an object count as one. Two different copies are a mistake, unless one of them is a hook: a chart
 * makes an early copy of what its other hooks need, and the ordinary copy is the one that stays.
 */
function withoutRepeats({ manifests, problems }: ReadResult): ReadResult {
  const chosen = new Map<string, Manifest>();
  const dropped = new Set<Manifest>();
  const hooks = ({ object }: Manifest): boolean => isHook(metaOf(object).annotations);
  for (const manifest of manifests) {
    const { object } = manifest;
    const key = `${object.$typeName} ${keyOf(metaOf(object))}`;
    const first = metaOf(object).name === '' ? undefined : chosen.get(key);
    const [kept, repeat] = !first || (hooks(first) && !hooks(manifest)) ? [manifest, first] : [first, manifest];
    chosen.set(key, kept);
    if (repeat === undefined) continue;
    const harmless = hooks(repeat) !== hooks(kept) || equals(kindOf(object).schema, repeat.object, kept.object);
    const message = `is also defined${harmless ? '' : ', differently,'} at ${kept.file}:${kept.lineOf('')}`;
    problems.push(locate(repeat, { field: '', message, warning: harmless }));
    dropped.add(repeat);
  }
  return { manifests: manifests.filter((manifest) => !dropped.has(manifest)), problems };
}

/** Reads YAML or JSON into objects as they were written, without defaults. Mistakes are listed, not thrown. */
export function readText(content: string | Buffer, file: string, options: ReadOptions = {}): ReadResult {
  const result: ReadResult = { manifests: [], problems: [] };
  readInto(result, content, file, options);
  return withoutRepeats(result);
}

/** Like `readText`, for files, folders and "-", which is standard input. */
export async function readPaths(
  paths: readonly string[],
  options: ReadOptions & { readonly recursive?: boolean } = {},
): Promise<ReadResult> {
  const result: ReadResult = { manifests: [], problems: [] };
  const refuse = (path: string, message: string): void => {
    result.problems.push(problemInFile(path, { line: 0, message }));
  };
  const failureAt = (path: string) => (error: unknown) => {
    if (errnoOf(error) === undefined) throw error;
    refuse(path, explainReadFailure(path, error));
  };
  for (const path of new Set(paths)) {
    const files = await filesAt(path, options.recursive ?? false).catch(failureAt(path));
    if (files?.length === 0) refuse(path, 'has no .yaml, .yml or .json files; -R looks in its subfolders too');
    for (const file of files ?? []) {
      const content = await readBounded(file).catch(failureAt(file));
      if (content) readInto(result, content, file === STDIN ? 'stdin' : file, options);
    }
  }
  return withoutRepeats(result);
}

function isWithin(field: string, outer: string): boolean {
  return field.startsWith(outer) && /^($|[.[])/.test(field.slice(outer.length));
}

const parentOf = (field: string): string => field.slice(0, Math.max(0, field.lastIndexOf('.')));

/** Whether an admission problem may only be a consequence of leaving out a field that the reader refused. */
function followsFrom(problem: ManifestProblem, refusal: ManifestProblem): boolean {
  if (isWithin(problem.field, refusal.field)) return true;
  const around = parentOf(refusal.field);
  return problem.isMissing === true && [problem.field, parentOf(problem.field)].includes(around);
}

/** Admits each object as a new one, in place, for use without a cluster. */
export function admitAll({ manifests, problems }: ReadResult): ReadResult {
  const refusals = new Map<string, ManifestProblem[]>();
  const ownerOf = ({ file, subject }: ManifestProblem): string => `${file}\n${subject}`;
  for (const problem of problems) {
    if (problem.warning || problem.field === '') continue;
    getOrAdd(refusals, ownerOf(problem), () => []).push(problem);
  }
  const added = manifests
    .flatMap((manifest) => admit(manifest.object, undefined).problems.map((problem) => locate(manifest, problem)))
    .filter((problem) => !refusals.get(ownerOf(problem))?.some((refusal) => followsFrom(problem, refusal)));
  return { manifests, problems: [...problems, ...added] };
}

/** The objects in some text, with their defaults. Throws a BerthError that lists any mistakes. */
export function parseObjects(text: string, file = 'manifest', options: ReadOptions = {}): AnyObject[] {
  const { manifests, problems } = admitAll(readText(text, file, options));
  throwIfRefused(problems);
  return manifests.map(({ object }) => object);
}
