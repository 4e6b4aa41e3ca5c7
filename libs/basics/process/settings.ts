import { BerthError, invalid } from '../errors/berth-error.ts';

/** One setting. Under the key `leaseTtl` it is the flag `--lease-ttl` and the variable `BERTH_LEASE_TTL`. */
export interface Setting<Value> {
  readonly description: string;
  /** What the help shows for the value. A setting without one is a switch. */
  readonly placeholder?: string;
  /** The default, as a user would write it. */
  readonly fallback: string;
  /** The flag may be given several times; its values reach `parse` joined by newlines. */
  readonly repeatable?: boolean;
  /** A value given as a flag is hidden from the process list. */
  readonly secret?: boolean;
  parse(text: string): Value;
}

export type Settings = Readonly<Record<string, Setting<unknown>>>;
export type ValuesOf<Table extends Settings> = { readonly [Key in keyof Table]: ReturnType<Table[Key]['parse']> };

export function flagOf(key: string): string {
  return `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

export function variableOf(key: string): string {
  return `BERTH_${key.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
}

/** A flag wins over its variable, and the variable over the fallback. An empty variable counts as unset. */
export function resolveSettings<Table extends Settings>(
  table: Table,
  flags: Readonly<Record<string, unknown>> = {},
  environment: NodeJS.ProcessEnv = {},
): ValuesOf<Table> {
  const values = Object.entries(table).map(([key, setting]) => {
    const flag = flags[key];
    const source = flag === undefined ? variableOf(key) : flagOf(key);
    const given = flag === undefined ? environment[source] || setting.fallback : [flag].flat().join('\n');
    try {
      return [key, setting.parse(given)];
    } catch (cause) {
      if (!(cause instanceof BerthError)) throw cause;
      throw new BerthError('InvalidArgument', `${source}: ${cause.message}`, { cause });
    }
  });
  return Object.fromEntries(values);
}

function rejectValue(text: string, expected: string): never {
  invalid(`expected ${expected}, got ${JSON.stringify(text)}`);
}

export function textSetting(description: string, placeholder: string, fallback = ''): Setting<string> {
  return { description, placeholder, fallback, parse: (text) => text };
}

export function secretSetting(description: string, placeholder: string): Setting<string> {
  return { ...textSetting(description, placeholder), secret: true };
}

export function listSetting(description: string, placeholder: string): Setting<string[]> {
  const parse = (text: string): string[] => text.split('\n').filter(Boolean);
  return { ...textSetting(description, placeholder), repeatable: true, parse };
}

export function switchSetting(description: string): Setting<boolean> {
  const parse = (text: string): boolean => {
    if (!['true', 'false', '1', '0'].includes(text)) rejectValue(text, 'true or false');
    return text === 'true' || text === '1';
  };
  return { description, fallback: 'false', parse };
}

export function choiceSetting<const Choice extends string>(
  description: string,
  choices: readonly [Choice, ...Choice[]],
): Setting<Choice> {
  const parse = (text: string): Choice =>
    choices.find((choice) => choice === text) ?? rejectValue(text, choices.join(' or '));
  return { description, placeholder: choices.join('|'), fallback: choices[0], parse };
}

export function integerSetting(description: string, fallback: number, max: number): Setting<number> {
  const parse = (text: string): number =>
    /^\d+$/.test(text) && Number(text) <= max ? Number(text) : rejectValue(text, `a whole number from 0 to ${max}`);
  return { description, placeholder: 'n', fallback: String(fallback), parse };
}

export function portSetting(description: string, fallback: number): Setting<number> {
  return { ...integerSetting(description, fallback, 65_535), placeholder: 'port' };
}

const UNIT_MS: Readonly<Record<string, number>> = { ms: 1, s: 1_000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** Reads "500ms", "1.5s" or "1h30m" as milliseconds. */
export function parseDurationMs(text: string): number {
  if (text === '0') return 0;
  if (!/^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(text)) rejectValue(text, 'a duration such as 500ms, 5s or 2m');
  let totalMs = 0;
  for (const [, amount, unit = ''] of text.matchAll(/([\d.]+)([a-z]+)/g))
    totalMs += Number(amount) * (UNIT_MS[unit] ?? 0);
  return totalMs <= Number.MAX_SAFE_INTEGER ? Math.round(totalMs) : rejectValue(text, 'a shorter duration');
}

/** Its value is in milliseconds. */
export function durationSetting(description: string, fallback: string, { minMs = 0 } = {}): Setting<number> {
  const parse = (text: string): number => {
    const ms = parseDurationMs(text);
    return ms >= minMs ? ms : rejectValue(text, `at least ${minMs}ms`);
  };
  return { description, placeholder: 'duration', fallback, parse };
}
