import type { AnyObject, Kind, ObjectOf } from '../../libs/model/resources/kinds.ts';
import type { Cell } from './table.ts';

/** By heading. An empty cell shows as <none>. */
export type Columns<Item> = Readonly<Record<string, (object: Item) => Cell | undefined>>;

/** What `get` shows between a kind's NAME and AGE, and what `-o wide` adds after them. */
export interface KindColumns {
  readonly usual: Columns<AnyObject>;
  readonly wide: Columns<AnyObject>;
}

export function columns<Of extends Kind>(
  kind: Of,
  usual: Columns<ObjectOf<Of>>,
  wide: Columns<ObjectOf<Of>> = {},
): [Kind, KindColumns] {
  return [kind, { usual, wide } as KindColumns];
}
