import { invalid } from '../../basics/errors/berth-error.ts';
import { printable } from '../../basics/text/wording.ts';
import type { FieldProblem } from '../../model/resources/field.ts';
import { type AnyObject, kindOf } from '../../model/resources/kinds.ts';
import { metaOf } from '../../model/resources/metadata.ts';

/** An object, and where it was written. */
export interface Manifest {
  readonly object: AnyObject;
  readonly file: string;
  /** The line of a field, or of the nearest thing around it that was written. "" is the object itself. */
  lineOf(field: string): number;
}

/** A problem, with the file and line where it can be fixed. */
export interface ManifestProblem extends FieldProblem {
  readonly file: string;
  /** 0 when it concerns the whole file. */
  readonly line: number;
  /** The object, as "Deployment web", or empty. */
  readonly subject: string;
}

export function locate({ object, file, lineOf }: Manifest, problem: FieldProblem): ManifestProblem {
  const subject = `${kindOf(object).name} ${metaOf(object).name}`.trim();
  return { ...problem, file, line: lineOf(problem.field), subject };
}

/** Locates the problems in a reply from the API. Each `index` is a position in `manifests`. */
export function locateAll(
  manifests: readonly Manifest[],
  problems: readonly (FieldProblem & { index: number })[],
): ManifestProblem[] {
  return problems.map((problem) => {
    const manifest = manifests[problem.index];
    return manifest ? locate(manifest, problem) : { ...problem, file: '', line: 0, subject: '' };
  });
}

/** "shop.yaml:12: Deployment web: spec.replica: is not a field". */
export function formatProblem({ file, line, subject, field, message }: ManifestProblem): string {
  return printable([line > 0 ? `${file}:${line}` : file, subject, field, message].filter(Boolean).join(': '));
}

/** By line, within files in the order they were read. */
export function inOrder(problems: readonly ManifestProblem[]): ManifestProblem[] {
  const ranks = new Map([...new Set(problems.map(({ file }) => file))].map((file, rank) => [file, rank]));
  const rankOf = ({ file }: ManifestProblem): number => ranks.get(file) ?? 0;
  return problems.toSorted((left, right) => rankOf(left) - rankOf(right) || left.line - right.line);
}

/** Throws one error that lists every problem that is not a warning. */
export function throwIfRefused(problems: readonly ManifestProblem[]): void {
  const lines = inOrder(problems.filter(({ warning }) => !warning)).map(formatProblem);
  if (lines.length === 0) return;
  const list = lines.length === 1 ? lines : [`${lines.length} mistakes:`, ...lines];
  invalid(list.join('\n'));
}
