// The patterns of LIKE and UNLIKE constraints.
import { createRequire } from 'node:module';
import type { RE2JS } from 're2js';

export const PATTERN_MAX_LENGTH = 256;
/** Matching costs at most the value's length times this, and only counted repeats such as {500} can exceed it. */
const PROGRAM_MAX_SIZE = 1_000;
const SPECIAL = /[\\.+*?()|[\]{}^$]/;
const GLOB_TOKEN = /\\.|\[!?(?:\\.|[^\]\\])+\]|./gsu;

/** Undefined for a pattern that does not compile. The engine is loaded on first use: most clusters never need it. */
function compile(expression: string): RE2JS | undefined {
  const engine: typeof import('re2js') = createRequire(import.meta.url)('re2js');
  try {
    return engine.RE2JS.compile(expression);
  } catch (error) {
    if (error instanceof engine.RE2JSException) return undefined;
    throw error;
  }
}

function literal(character: string): string {
  return `\\x{${character.codePointAt(0)?.toString(16)}}`;
}

function translateClass(token: string): string {
  const negated = token.startsWith('[!') && token.length > 3;
  const members = token
    .slice(negated ? 2 : 1, -1)
    .replace(/\\(.)|[^-]/gsu, (character, escaped?: string) => literal(escaped ?? character));
  return `[${negated ? '^' : ''}${members}]`;
}

function translateGlob(glob: string): string {
  return glob.replace(GLOB_TOKEN, (token) => {
    if (token === '*') return '.*';
    if (token === '?') return '.';
    if (token.length > 1 && token.startsWith('[')) return translateClass(token);
    return literal(token.length > 1 && token.startsWith('\\') ? token.slice(1) : token);
  });
}

export function isTooCostly(pattern: string): boolean {
  return pattern.includes('{') && (compile(pattern)?.programSize() ?? 0) > PROGRAM_MAX_SIZE;
}

/** Matches a whole value as a glob or, failing that, as a regular expression. Both run in linear time. */
export function compilePattern(pattern: string): (value: string) => boolean {
  if (!SPECIAL.test(pattern)) return (value) => value === pattern;
  const readings = [compile(translateGlob(pattern)), compile(pattern)];
  return (value) => readings.some((reading) => reading?.matches(value));
}
