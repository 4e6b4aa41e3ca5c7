import type { Columns } from '../../libs/decisions/kinds/definition.ts';
import { definitionOf, healthOf } from '../../libs/decisions/kinds/definitions.ts';
import { formatAge, formatLabels, NONE, referenceTo } from '../../libs/model/resources/cells.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import type { Cell } from './table.ts';

export interface TableOptions {
  readonly wide?: boolean;
  readonly allNamespaces?: boolean;
  readonly showLabels?: boolean;
  /** Write names as "pod/web", for output that mixes kinds. */
  readonly showKind?: boolean;
}

interface Layout {
  readonly header: string[];
  rowOf(object: AnyObject): Cell[];
}

/** What follows the row of an object that is not healthy. */
export function problemOf(object: AnyObject): string {
  const health = definitionOf(kindOf(object)).columnsShowHealth ? undefined : healthOf(object);
  return health === undefined || health.state === 'healthy' ? '' : `${health.state}: ${health.why}`;
}

export function layoutFor(kind: Kind, { wide, allNamespaces, showLabels, showKind }: TableOptions = {}): Layout {
  const { columns, wideColumns } = definitionOf(kind);
  // An event's name and age say nothing.
  const named = kind !== kinds.Event;
  const nameOf = ({ name }: { name: string }): string => (showKind ? referenceTo(kind.name, name) : name);
  const shown: Columns<AnyObject> = {
    ...(allNamespaces && kind.namespaced && { NAMESPACE: (object) => metaOf(object).namespace }),
    ...(named && { NAME: (object) => nameOf(metaOf(object)) }),
    ...columns,
    ...(named && { AGE: (object) => formatAge(metaOf(object).creationTimestamp) }),
    ...(wide && wideColumns),
    ...(showLabels && { LABELS: (object) => formatLabels(metaOf(object).labels) }),
  };
  const cells = Object.values(shown);
  return { header: Object.keys(shown), rowOf: (object) => cells.map((cell) => String(cell(object) ?? '') || NONE) };
}
