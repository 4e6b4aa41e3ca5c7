import type { JsonValue } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import type { Event } from '../../gen/berth/v1/cluster_pb.ts';
import { escapeUnsafe } from '../../libs/basics/text/wording.ts';
import type { WatchChange } from '../../libs/client/berth/list-watch.ts';
import { toManifest } from '../../libs/decisions/manifest/to-manifest.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { referenceOf } from '../objects/targets.ts';
import { formatOption } from '../options/common.ts';
import { shortOption } from '../options/values.ts';
import { layoutFor, problemOf, type TableOptions } from './columns.ts';
import { createTablePrinter, type TablePrinter } from './table.ts';

const FORMATS = ['json', 'yaml', 'wide', 'name'] as const;

export interface OutputOptions extends Omit<TableOptions, 'wide'> {
  readonly output?: (typeof FORMATS)[number];
  readonly headers?: boolean;
}

type ObjectUpdate = Pick<WatchChange<AnyObject>, 'object' | 'removed'>;

export function addOutputOptions(command: Command): Command {
  const output = formatOption('print in this form', FORMATS);
  const checkChoice = output.parseArg;
  return command
    .addOption(output.argParser((text) => checkChoice?.(shortOption(text), '')))
    .option('--no-headers', "leave out the table's first line");
}

export async function formatData(json: JsonValue, format: 'json' | 'yaml'): Promise<string> {
  if (format === 'json') return `${escapeUnsafe(JSON.stringify(json, null, 2))}\n`;
  const { toYaml } = await import('../../libs/decisions/manifest/yaml/to-yaml.ts');
  return toYaml(json);
}

/** Events from oldest to newest. Anything else stays in the API's order. */
export function inReadingOrder<Item>(items: readonly Item[], objectOf: (item: Item) => AnyObject): Item[] {
  const timeOf = (item: Item): number => {
    const object = objectOf(item);
    return kindOf(object) === kinds.Event ? Date.parse((object as Event).lastTimestamp) : 0;
  };
  return items.toSorted((left, right) => timeOf(left) - timeOf(right));
}

/** Returns a function that formats each batch of updates as a continuation of the earlier output. */
export function createChangePrinter(options: OutputOptions): (changes: readonly ObjectUpdate[]) => Promise<string> {
  const { output, headers = true } = options;
  const tables = new Map<Kind, TablePrinter>();
  return async (changes) => {
    if (output === 'name') return changes.map(({ object }) => `${referenceOf(object)}\n`).join('');
    if (output === 'json' || output === 'yaml') {
      const documents = await Promise.all(changes.map(({ object }) => formatData(toManifest(object), output)));
      return documents.map((text) => (output === 'yaml' ? `---\n${text}` : text)).join('');
    }
    const parts = [...new Set(changes.map(({ object }) => kindOf(object)))].map((kind) => {
      const { header, rowOf } = layoutFor(kind, { ...options, wide: output === 'wide' });
      const ofKind = changes.filter(({ object }) => kindOf(object) === kind);
      const last = ofKind.some(({ object }) => problemOf(object)) ? ['PROBLEM'] : [];
      const table = tables.get(kind) ?? createTablePrinter(headers ? [...header, ...last] : undefined);
      tables.set(kind, table);
      const rows = ofKind.map(({ object, removed }) => [...rowOf(object), removed ? '(deleted)' : problemOf(object)]);
      return table.format(rows);
    });
    return parts.join(headers ? '\n' : '');
  };
}

/** As JSON or YAML, objects make a List unless just `one` was asked for. */
export function formatObjects(
  objects: readonly AnyObject[],
  options: OutputOptions & { one?: boolean },
): Promise<string> {
  const { output, one } = options;
  if (output !== 'json' && output !== 'yaml') {
    return createChangePrinter(options)(objects.map((object) => ({ object, removed: false })));
  }
  const items = objects.map(toManifest);
  return formatData((one && items[0]) || { apiVersion: 'v1', kind: 'List', items }, output);
}
