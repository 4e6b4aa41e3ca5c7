import { posix } from 'node:path';
import { refuse } from '../../libs/basics/errors/berth-error.ts';

/** `**` with its slash, another wildcard, an escaped character, a class, or any other character. */
const TOKEN = /\*\*\/?|[*?]|\\.|\[(?:\\.|[^\]])*\]|./gsu;

const literal = (character: string): string => character.replace(/[\\^$.*+?()[\]{}|]/, '\\$&');

function expressionOf(pattern: string): RegExp {
  // Docker reads "**.log" as a suffix, though elsewhere "**" stands for whole folders.
  const isSuffix = /^\*\*[^/*?[\\][^*?[\\]*$/.test(pattern);
  const body = pattern.replace(TOKEN, (token, offset: number) => {
    if (token.startsWith('**')) return isSuffix || offset + token.length === pattern.length ? '.*' : '(.*/)?';
    if (token === '*') return '[^/]*';
    if (token === '?') return '[^/]';
    if (token.startsWith('[')) return token;
    return literal(token.replace(/^\\(?=.)/s, ''));
  });
  // What matches a folder matches all that is in it.
  return new RegExp(`^${body}(/.*)?$`, 's');
}

/** Returns whether a path is left out of a build, by Docker's rules: the last line that matches decides. */
export function parseDockerignore(text: string, fileName: string): (path: string) => boolean {
  const rules = text.split('\n').flatMap((line, index) => {
    const keeps = line.trim().startsWith('!');
    const written = line.trim().replace(/^!\s*/, '');
    if (line.startsWith('#') || written === '') return [];
    try {
      return [{ keeps, expression: expressionOf(posix.normalize(written).replace(/^\/|\/$/g, '')) }];
    } catch {
      return refuse(`${fileName}:${index + 1}: ${JSON.stringify(written)} is not a valid pattern`);
    }
  });
  return (path) => rules.findLast(({ expression }) => expression.test(path))?.keeps === false;
}
