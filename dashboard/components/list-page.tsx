import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import { type AnyObject, kindOf } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import type { Loaded } from '../client/use-stream.ts';
import { compareNames, keyOfObject } from '../format.ts';
import { pageOf } from '../location.ts';
import { FilterInput, matcherFor, NamespaceMenu } from './controls.tsx';
import { Age } from './indicators.tsx';
import { Page } from './layout.tsx';
import { Await, Empty } from './states.tsx';
import { Table, type TableProps } from './table.tsx';

export const uidOf = (object: AnyObject): string => metaOf(object).uid;
export const namespaceOf = (object: AnyObject): string => metaOf(object).namespace;
export const ageOf = (object: AnyObject) => <Age of={metaOf(object).creationTimestamp} />;
export const byKey = (a: AnyObject, b: AnyObject): number => compareNames(keyOfObject(a), keyOfObject(b));

export function linkedName(object: AnyObject) {
  const href = pageOf(kindOf(object).name, metaOf(object));
  return href ? <a href={href}>{metaOf(object).name}</a> : metaOf(object).name;
}

interface Props<Row> extends Pick<TableProps<Row>, 'columns' | 'empty'> {
  readonly title: string;
  readonly objects: Loaded<readonly Row[]>;
  readonly tools?: ComponentChildren;
  /** Cards to show below the list. */
  readonly children?: ComponentChildren;
  order?(a: NoInfer<Row>, b: NoInfer<Row>): number;
}

export function ListPage<Row extends AnyObject>(props: Props<Row>) {
  const { title, objects, columns, empty, tools = <NamespaceMenu />, order = byKey } = props;
  const [filter, setFilter] = useState('');
  const controls = (
    <>
      {tools}
      <FilterInput value={filter} onChange={setFilter} />
    </>
  );
  return (
    <Page title={title} tools={controls}>
      <div class="card">
        <Await for={objects}>
          {(all) => (
            <Table
              rows={all.filter(matcherFor(filter)).sort(order)}
              columns={columns}
              keyOf={uidOf}
              empty={all.length > 0 ? <Empty title="Nothing matches the filter" /> : empty}
            />
          )}
        </Await>
      </div>
      {props.children}
    </Page>
  );
}
