import { type Alias, isAlias, isMap, isScalar, type ParsedNode, type Scalar, type YAMLMap } from 'yaml';
import { quote } from '../../../basics/text/wording.ts';
import { limits } from '../../../model/resources/limits.ts';
import { describeBytes } from '../../../model/resources/quantity.ts';
import { resolvePlain } from './scalars.ts';
import type { Leaf, Tree } from './tree.ts';

const CORE_TAG = 'tag:yaml.org,2002:';

export const TOO_DEEP = `is nested more than ${limits.nestingDepth} levels deep`;

/** Ends the reading of a file. */
export class LimitReached extends Error {
  readonly offset: number;

  constructor(offset: number, message: string) {
    super(message);
    this.offset = offset;
  }
}

interface Source {
  lineOf(offset: number): number;
  report(offset: number, message: string): void;
  warn(offset: number, message: string): void;
  /** The bytes that aliases may still expand to. A file's documents share this. */
  readonly budget: { aliasedBytes: number };
}

/** An anchored value, with what it would cost to write out. It is shared, never copied. */
interface Anchored {
  readonly tree: Tree;
  readonly bytes: number;
  readonly height: number;
}

function nullAt(line: number): Leaf {
  return { shape: 'leaf', line, value: null, text: '' };
}

/** Makes the function that turns one document into a tree. */
export function createResolver({ lineOf, report, warn, budget }: Source): (root: ParsedNode) => Tree {
  const anchors = new Map<string, Anchored>();
  let deepest = 0;

  function reach(depth: number, offset: number): void {
    if (depth > limits.nestingDepth) throw new LimitReached(offset, TOO_DEEP);
    deepest = Math.max(deepest, depth);
  }

  function follow({ source, range: [offset] }: Alias.Parsed, line: number, depth: number): Tree {
    const anchored = anchors.get(source);
    if (anchored === undefined) {
      report(offset, 'has an alias with no anchor that ends before it; quote a value that starts with "*"');
      return nullAt(line);
    }
    budget.aliasedBytes -= anchored.bytes;
    if (budget.aliasedBytes < 0) {
      throw new LimitReached(offset, `aliases expand to more than ${describeBytes(limits.aliasedBytes)}`);
    }
    reach(depth + anchored.height, offset);
    return { ...anchored.tree, line };
  }

  function leafOf({ source: text, type, tag, range }: Scalar.Parsed, line: number): Leaf {
    if (/\p{Surrogate}/u.test(text)) report(range[0], 'has half of a surrogate pair, which is not a character');
    const name = tag?.replace(CORE_TAG, '') ?? (type === 'PLAIN' ? 'plain' : 'str');
    if (['plain', 'int', 'float', 'bool', 'null'].includes(name)) {
      return { shape: 'leaf', line, value: resolvePlain(text), text };
    }
    if (name !== 'str' && name !== '!')
      report(range[0], 'has a tag that is not supported; quote a value that starts with "!"');
    return { shape: 'leaf', line, value: text, text };
  }

  function entriesOf({ items }: YAMLMap.Parsed, depth: number): Map<string, Tree> {
    const entries = new Map<string, Tree>();
    const merged: Tree[] = [];
    for (const { key, value } of items) {
      const [offset] = key.range;
      const line = lineOf(offset);
      const name = resolve(key, line, depth);
      const tree = value ? resolve(value, line, depth) : nullAt(line);
      if (name.shape !== 'leaf')
        report(offset, 'has a key that is not text; is this a template that was not rendered?');
      else if (name.text === '<<' && isScalar(key) && key.type === 'PLAIN') {
        const sources = tree.shape === 'list' ? tree.items : [tree];
        if (sources.some(({ shape }) => shape !== 'mapping')) report(offset, '"<<" needs a mapping or a list of them');
        for (const source of sources) merged.push(source);
      } else {
        const earlier = entries.get(name.text);
        if (earlier) warn(offset, `the key ${quote(name.text)} is repeated, and hides the one on line ${earlier.line}`);
        entries.set(name.text, tree);
      }
    }
    for (const source of merged) {
      if (source.shape !== 'mapping') continue;
      for (const [key, tree] of source.entries) if (!entries.has(key)) entries.set(key, tree);
    }
    return entries;
  }

  function build(node: Exclude<ParsedNode, Alias.Parsed>, line: number, depth: number): Tree {
    reach(depth, node.range[0]);
    if (isScalar(node)) return leafOf(node, line);
    if (isMap(node)) return { shape: 'mapping', line, entries: entriesOf(node, depth + 1) };
    return { shape: 'list', line, items: node.items.map((item) => resolve(item, lineOf(item.range[0]), depth + 1)) };
  }

  function resolve(node: ParsedNode, line: number, depth: number): Tree {
    if (isAlias(node)) return follow(node, line, depth);
    if (node.anchor === undefined) return build(node, line, depth);
    const [budgetBefore, deepestBefore] = [budget.aliasedBytes, deepest];
    deepest = depth;
    const tree = build(node, line, depth);
    const bytes = node.range[1] - node.range[0] + budgetBefore - budget.aliasedBytes;
    anchors.set(node.anchor, { tree, bytes, height: deepest - depth });
    deepest = Math.max(deepest, deepestBefore);
    return tree;
  }

  return (root) => resolve(root, lineOf(root.range[0]), 0);
}
