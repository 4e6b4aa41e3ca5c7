/** A document after its aliases, merge keys and scalars are resolved, with the line each value is on. */
export type Tree = Leaf | List | Mapping;

export interface Leaf {
  readonly shape: 'leaf';
  readonly line: number;
  /** Whole numbers are bigints, so that none is rounded. */
  readonly value: string | boolean | bigint | number | null;
  /** As it was written. */
  readonly text: string;
}

export interface List {
  readonly shape: 'list';
  readonly line: number;
  readonly items: readonly Tree[];
}

export interface Mapping {
  readonly shape: 'mapping';
  readonly line: number;
  readonly entries: ReadonlyMap<string, Tree>;
}

/** A mistake in a file's text, at a line. */
export interface ParseProblem {
  readonly line: number;
  readonly message: string;
  /** A warning does not stop the document from being read. */
  readonly warning?: boolean;
}

export function isNull(tree: Tree): boolean {
  return tree.shape === 'leaf' && tree.value === null;
}

/** Null, "", [] or {}. */
export function isEmpty(tree: Tree): boolean {
  if (tree.shape === 'leaf') return tree.value === null || tree.value === '';
  return (tree.shape === 'list' ? tree.items.length : tree.entries.size) === 0;
}

export function childOf(tree: Tree | undefined, key: string): Tree | undefined {
  if (tree?.shape === 'list') return /^\d+$/.test(key) ? tree.items[Number(key)] : undefined;
  return tree?.shape === 'mapping' ? tree.entries.get(key) : undefined;
}

export function textOf(tree: Tree | undefined): string {
  return tree?.shape === 'leaf' && tree.value !== null ? tree.text : '';
}

/** The line of a field such as "spec.ports[0].name", or of the nearest thing around it that was written. */
export function lineAt(tree: Tree, path: string): number {
  const bracketed = path.startsWith('[');
  const rest = path.replace(/^[.[]/, '');
  // A key may itself hold a dot or a bracket, so each place where it could end is tried.
  for (const { index } of rest.matchAll(bracketed ? /\]/g : /[.[]|$/g)) {
    const child = childOf(tree, rest.slice(0, index));
    if (child) return lineAt(child, rest.slice(bracketed ? index + 1 : index));
  }
  return tree.line;
}
