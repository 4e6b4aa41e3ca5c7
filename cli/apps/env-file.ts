import { invalid } from '../../libs/basics/errors/berth-error.ts';
import { decodeText, normalizeText } from '../../libs/basics/text/encoding.ts';

const ESCAPES = new Map(Object.entries({ n: '\n', r: '\r', t: '\t', '"': '"', '\\': '\\', $: '$' }));

function closingQuote(text: string, start: number): number {
  const mark = text[start];
  for (let at = start + 1; at < text.length; at++) {
    if (text[at] === mark) return at;
    if (mark === '"' && text[at] === '\\') at++;
  }
  return -1;
}

/**
 * Reads NAME=VALUE lines. Quotes may span lines, only double quotes have escapes, and `$` is never expanded. An error
 * gives the line's number and never its text, which may be secret.
 */
export function parseEnvFile(bytes: Buffer, file: string): Map<string, string> {
  const decoded = decodeText(bytes);
  if (typeof decoded !== 'string') invalid(`${file}:${decoded.line}: ${decoded.message}`);
  const text = `${normalizeText(decoded)}\n`;
  const variables = new Map<string, string>();
  for (let at = 0; at < text.length; at = text.indexOf('\n', at) + 1) {
    const start = at;
    const refuse = (message: string): never => {
      invalid(`${file}:${text.slice(0, start).split('\n').length}: ${message}`);
    };
    const restOfLine = (): string => text.slice(at, text.indexOf('\n', at));
    if (/^\s*(#|$)/.test(restOfLine())) continue;
    const [head = '', name] = /^\s*(?:export\s+)?([A-Za-z_]\w*)\s*=/.exec(restOfLine()) ?? [];
    if (name === undefined) return refuse('expected NAME=VALUE');
    if (variables.has(name)) refuse(`${name} is set twice`);
    at += head.length;
    const indent = /^\s*(?=["'])/.exec(restOfLine())?.[0];
    if (indent === undefined) {
      const value = restOfLine().split(/\s#/)[0]?.trim() ?? '';
      if (/^([“”„‘’].*[“”‘’]|`.*)$/.test(value)) {
        refuse(
          `the value of ${name} starts with ${value[0]}, which is no quote here; use " or ', around it if it is meant`,
        );
      }
      variables.set(name, value);
      continue;
    }
    at += indent.length;
    const end = closingQuote(text, at);
    if (end < 0) refuse(`the quote in the value of ${name} is not closed`);
    const quoted = text.slice(at + 1, end);
    const value = text[at] === "'" ? quoted : quoted.replace(/\\(.)/g, (whole, next) => ESCAPES.get(next) ?? whole);
    variables.set(name, value);
    at = end + 1;
    if (!/^\s*(#|$)/.test(restOfLine())) refuse(`there is text after the closing quote of ${name}`);
  }
  return variables;
}

/** A line that parseEnvFile reads back as the same value. */
export function formatEnvLine(name: string, value: string): string {
  if (/^[-\w@%+=:,./]*$/.test(value)) return `${name}=${value}`;
  const escapes = new Map([...ESCAPES].map(([letter, character]) => [character, `\\${letter}`]));
  return `${name}="${[...value].map((character) => escapes.get(character) ?? character).join('')}"`;
}
