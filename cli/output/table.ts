import { printable } from '../../libs/basics/text/wording.ts';

const GAP = 3;
const DOUBLE_WIDTH = /[\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Hangul}\p{Emoji_Presentation}]/gu;

export type Cell = string | number;

export interface TablePrinter {
  /** The rows as aligned lines, after the header the first time. Columns only ever widen. */
  format(rows: readonly (readonly Cell[])[]): string;
}

function widthOf(text: string): number {
  if (/^[ -~]*$/.test(text)) return text.length;
  return [...text.replace(/\p{Mn}/gu, '')].length + (text.match(DOUBLE_WIDTH)?.length ?? 0);
}

/** For a table that grows, as under --watch. Control characters in a cell are shown escaped. */
export function createTablePrinter(header: readonly string[] | undefined): TablePrinter {
  const widths: number[] = [];
  let pendingHeader = header;
  return {
    format(rows) {
      if (rows.length === 0) return '';
      const lines = (pendingHeader ? [pendingHeader, ...rows] : rows).map((row) =>
        row.map((cell) => printable(`${cell}`)),
      );
      pendingHeader = undefined;
      for (const line of lines) {
        for (const [column, cell] of line.entries()) widths[column] = Math.max(widths[column] ?? 0, widthOf(cell));
      }
      const pad = (cell: string, column: number): string =>
        cell + ' '.repeat((widths[column] ?? 0) - widthOf(cell) + GAP);
      return lines.map((line) => `${line.map(pad).join('').trimEnd()}\n`).join('');
    },
  };
}

/** Aligned lines, each ending in a newline. No rows give no text. */
export function formatTable(header: readonly string[] | undefined, rows: readonly (readonly Cell[])[]): string {
  return createTablePrinter(header).format(rows);
}
