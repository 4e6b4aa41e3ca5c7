import { Composer, type CST, Lexer, LineCounter, Parser, type YAMLError } from 'yaml';
import { limits } from '../../../model/resources/limits.ts';
import { createResolver, LimitReached, TOO_DEEP } from './resolve.ts';
import type { ParseProblem, Tree } from './tree.ts';

/** Scalars, merge keys and repeated keys are left to the resolver, which follows kubectl where `yaml` does not. */
const COMPOSER_OPTIONS = { schema: 'failsafe', uniqueKeys: false, merge: false, resolveKnownTags: false } as const;
/** The parser's stack also holds the document, and the scalar being read. */
const STACK_ALLOWANCE = 2;

export interface Parsed {
  readonly documents: Tree[];
  readonly problems: ParseProblem[];
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** JSON objects may follow one another with nothing between them, as jq prints them. Other text is one piece. */
function splitJsonStream(text: string): string[] {
  if (!/^\s*\{\s*"/.test(text)) return [text];
  const pieces: string[] = [];
  let [start, depth, inString] = [0, 0, false];
  for (const { 0: mark, index } of text.matchAll(/\\.|["{}]/g)) {
    if (mark === '"') inString = !inString;
    else if (!inString && mark === '{') depth++;
    else if (!inString && mark === '}' && --depth === 0) {
      pieces.push(text.slice(start, index + 1));
      start = index + 1;
    }
  }
  return pieces.length > 1 && text.slice(start).trim() === '' && pieces.every(isJson) ? pieces : [text];
}

/** Stops at the limit on nesting, before the rest of the text is looked at. */
function* tokensOf(text: string, lines: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    if (parser.stack.length > limits.nestingDepth + STACK_ALLOWANCE) throw new LimitReached(parser.offset, TOO_DEEP);
  }
  yield* parser.end();
}

function explain({ code, message }: YAMLError, line: string): string {
  if (line.includes('{{')) return 'looks like a template that was not rendered';
  if (line.includes('\u00a0')) return 'has a no-break space, as text copied from a web page may; use a plain one';
  if (line.startsWith('```')) return 'is a Markdown fence; remove it';
  if (/^\s*(\/\/|\/\*)/.test(line)) return 'is a comment that neither JSON nor YAML has; start it with "#"';
  if (code === 'TAB_AS_INDENT') return 'is indented with a tab; YAML needs spaces';
  if (code === 'BLOCK_AS_IMPLICIT_KEY' || code === 'MULTILINE_IMPLICIT_KEY') {
    return 'is not valid YAML: check the indentation here and on the next line, and quote any value that holds ": "';
  }
  // The library quotes the text it tripped on, which may be a Secret's.
  return `is not valid YAML: ${message.replace(/: .*$/s, '').slice(0, 200)}`;
}

/** Reads YAML or JSON text whose lines end in "\n". A document that cannot be parsed does not hide the next. */
export function parseDocuments(text: string): Parsed {
  const parsed: Parsed = { documents: [], problems: [] };
  const budget = { aliasedBytes: limits.aliasedBytes };
  let linesBefore = 0;
  for (const piece of splitJsonStream(text)) {
    const lines = new LineCounter();
    const lineOf = (offset: number): number => linesBefore + lines.linePos(offset).line;
    const report = (offset: number, message: string): void => {
      parsed.problems.push({ line: lineOf(offset), message });
    };
    const warn = (offset: number, message: string): void => {
      parsed.problems.push({ line: lineOf(offset), message, warning: true });
    };
    const reportSyntax = (error: YAMLError): void => {
      const [offset] = error.pos;
      const { line } = lines.linePos(offset);
      report(offset, explain(error, piece.slice(lines.lineStarts[line - 1], lines.lineStarts[line])));
    };
    try {
      for (const { errors, contents } of new Composer(COMPOSER_OPTIONS).compose(tokensOf(piece, lines), true)) {
        // Errors after the first mostly follow from it.
        if (errors[0]) reportSyntax(errors[0]);
        if (errors[0] || contents === null) continue;
        const problemsBefore = parsed.problems.length;
        const tree = createResolver({ lineOf, report, warn, budget })(contents);
        if (parsed.problems.slice(problemsBefore).every(({ warning }) => warning)) parsed.documents.push(tree);
      }
    } catch (error) {
      if (!(error instanceof LimitReached)) throw error;
      report(error.offset, error.message);
      break;
    }
    linesBefore += lines.lineStarts.length - 1;
  }
  return parsed;
}
