import { type Command, Option } from 'commander';
import { hasCode } from '../../libs/basics/errors/berth-error.ts';
import {
  flagOf,
  resolveSettings,
  type Settings,
  type ValuesOf,
  variableOf,
} from '../../libs/basics/process/settings.ts';
import { repeatedOption } from './values.ts';

const hidden = new Set<string>();

/** Masks a secret in the process's title, because every user of the machine, and tenants' pods, can read arguments. */
function hideFromProcessList(secret: string): void {
  if (secret === '') return;
  hidden.add(secret);
  const mask = (arg: string): string =>
    hidden.has(arg) ? '*' : arg.replace(/=(.*)/s, (whole, value) => (hidden.has(value) ? '=*' : whole));
  process.title = ['berth', ...process.argv.slice(2).map(mask)].join(' ');
}

/** Adds a flag for each setting in the table, under a heading in the help. */
export function addSettings(command: Command, heading: string, table: Settings): void {
  for (const [key, { description, placeholder, fallback, repeatable, secret }] of Object.entries(table)) {
    const notes = [...(placeholder && fallback ? [`default: ${fallback}`] : []), `$${variableOf(key)}`];
    const option = new Option(
      `${flagOf(key)}${placeholder ? ` <${placeholder}>` : ''}`,
      `${description} (${notes.join(', ')})`,
    );
    if (repeatable) option.argParser(repeatedOption);
    if (secret) command.on(`option:${option.name()}`, hideFromProcessList);
    command.addOption(option.helpGroup(`${heading}:`));
  }
}

/** A value that cannot be parsed is a usage error. `fallbacks` replace the table's defaults. */
export function readSettings<Table extends Settings>(
  command: Command,
  table: Table,
  fallbacks: Partial<Record<keyof Table, string>> = {},
): ValuesOf<Table> {
  const adjusted = Object.entries(table).map(([key, setting]) => [
    key,
    { ...setting, fallback: fallbacks[key] ?? setting.fallback },
  ]);
  try {
    return resolveSettings(Object.fromEntries(adjusted) as Table, command.opts(), process.env);
  } catch (error) {
    if (hasCode(error, 'InvalidArgument')) command.error(`error: ${error.message}`);
    throw error;
  }
}
