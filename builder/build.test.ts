import { expect, test } from 'vitest';
import { parseProcfile } from '../libs/model/apps/procfile.ts';
import { defaultProcessesIn } from './buildpacks.ts';

const parse = (text: string) => Object.fromEntries(parseProcfile(Buffer.from(text)));
const AWKWARD = '\uFEFF# note: x\r\n\r\nweb:node a.js --bind 0.0.0.0:$PORT\r\nworker-1: echo "a#b"';

test('a Procfile keeps its commands whole, whatever its line endings, comments and spacing', () => {
  const processes = { web: 'node a.js --bind 0.0.0.0:$PORT', 'worker-1': 'echo "a#b"' };
  expect(parse(AWKWARD)).toEqual(processes);
  expect(Object.fromEntries(parseProcfile(Buffer.from(AWKWARD, 'utf16le')))).toEqual(processes);
  expect(Object.keys(parse('constructor: a'))).toEqual(['constructor']);
});

test('the spaces of a web page separate words, except within quotes', () => {
  expect(parse('web:\u00A0npm\u00A0run\u200B "a\u00A0b" "“c”"')).toEqual({ web: 'npm run "a\u00A0b" "“c”"' });
});

test.each([
  ['web: serve --name “a b”', 'Procfile:1: a shell takes “ for text'],
  ['web: serve –port 1', 'Procfile:1: a shell takes – for text'],
  ['web: serve \\\n  --bind a:1', 'Procfile:1: the command ends in "\\"'],
  [`${AWKWARD}\r\nweb`, 'Procfile:5: expected "type: command", got "web"'],
  ['web:', 'Procfile:1: web has no command'],
  ['a_b: x\n\nA-b: y', 'Procfile:3: A-b is already defined on line 1'],
  ['my web: x', 'Procfile:1: "my web" cannot be a process type'],
  ['__proto__: x', 'Procfile:1: "__proto__" cannot be a process type'],
  [Array.from({ length: 21 }, (_, index) => `p${index}: x`).join('\n'), 'Procfile:21: an app has at most 20'],
])('a broken Procfile is refused with its line (%#)', (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

test("a buildpack's default processes are read from among its other output", () => {
  const yaml = `---\naddons:\n  - x: y\ndefault_process_types:\n  web: bin/rails s -p \${PORT:-5000}\n\n  job: "a \\"b\\""\n  c: 'it''s'\nconfig_vars:\n  A: b\n`;
  expect(Object.fromEntries(defaultProcessesIn(yaml))).toEqual({
    web: `bin/rails s -p \${PORT:-5000}`,
    job: 'a "b"',
    c: "it's",
  });
  expect(defaultProcessesIn('--- {}\n').size).toBe(0);
});
