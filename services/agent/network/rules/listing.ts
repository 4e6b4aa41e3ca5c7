// Reads what `nft list` prints. Its JSON would be several times the size, for a table that can hold 100,000 targets.

export interface ListedChain {
  /** For a base chain: "type filter hook forward priority filter; policy drop;". */
  hook: string;
  readonly rules: string[];
}

export interface ListedSet {
  readonly kind: string;
  size: number;
}

export interface ListedTable {
  /** With its family: "inet filter". */
  readonly name: string;
  isDormant: boolean;
  readonly chains: Map<string, ListedChain>;
  readonly sets: Map<string, ListedSet>;
}

function readChain(lines: readonly string[]): ListedChain {
  const isHook = (line: string): boolean => /^type \w+ hook /.test(line);
  return { hook: lines.find(isHook) ?? '', rules: lines.filter((line) => !isHook(line)) };
}

function readSet(kind: string, lines: readonly string[]): ListedSet {
  const [, elements] = lines.join(' ').split('elements = ');
  return { kind, size: elements?.split(',').length ?? 0 };
}

/** nft indents a table's items by one tab, and their contents by more. */
export function readListing(text: string): ListedTable[] {
  const tables: ListedTable[] = [];
  let item: { kind: string; name: string; lines: string[] } | undefined;
  for (const line of text.split('\n')) {
    const table = tables.at(-1);
    const [first = '', second = '', third] = line.startsWith('\t\t') ? [] : line.trim().split(' ');
    if (line.startsWith('\t\t')) item?.lines.push(line.trim());
    else if (first === 'table') {
      tables.push({ name: `${second} ${third}`, isDormant: false, chains: new Map(), sets: new Map() });
    } else if (table && first === 'flags') table.isDormant = line.includes('dormant');
    else if (first === '}' && item) {
      if (item.kind === 'chain') table?.chains.set(item.name, readChain(item.lines));
      if (item.kind === 'set' || item.kind === 'map') table?.sets.set(item.name, readSet(item.kind, item.lines));
      item = undefined;
    } else if (third === '{') item = { kind: first, name: second, lines: [] };
  }
  return tables;
}
