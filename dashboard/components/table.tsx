import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import { formatNumber } from '../format.ts';
import { Card } from './layout.tsx';

const PAGE_ROWS = 100;

export interface TableProps<Row> {
  readonly rows: readonly Row[];
  /** By heading. One that is false is left out. */
  readonly columns: Readonly<Record<string, false | ((row: NoInfer<Row>) => ComponentChildren)>>;
  readonly empty?: ComponentChildren;
  keyOf(row: NoInfer<Row>): string;
  isCurrent?(row: Row): boolean;
}

/** The first rows of a long list, and the button that shows more. */
export function usePaging<Row>(rows: readonly Row[]): [shown: readonly Row[], footer: ComponentChildren] {
  const [limit, setLimit] = useState(PAGE_ROWS);
  const footer = rows.length > limit && (
    <footer>
      {formatNumber(limit)} of {formatNumber(rows.length)}
      <button type="button" onClick={() => setLimit(2 * limit)}>
        Show more
      </button>
    </footer>
  );
  return [rows.slice(0, limit), footer];
}

export function Table<Row>({ rows, columns, empty = null, keyOf, isCurrent }: TableProps<Row>) {
  const [shown, footer] = usePaging(rows);
  const present = Object.entries(columns).flatMap(([heading, cell]) => (cell ? [{ heading, cell }] : []));
  if (rows.length === 0) return empty;
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {present.map(({ heading }) => (
              <th key={heading} scope="col">
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row) => (
            <tr key={keyOf(row)} aria-current={isCurrent?.(row) || undefined}>
              {present.map(({ heading, cell }) => (
                <td key={heading}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {footer}
    </div>
  );
}

/** A card that holds only a table, with the number of rows beside its title. */
export function TableCard<Row>({ title, ...table }: TableProps<Row> & { title: string }) {
  return (
    <Card title={title} count={table.rows.length}>
      <Table {...table} />
    </Card>
  );
}
