import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { environmentFor } from '../test/support/deployments.ts';
import { projectRoot } from '../test/support/programs.ts';

// Many chunks are loaded only for one engine, store or command.
const LOAD_EVERY_CHUNK = `
  import { readdirSync } from 'node:fs';
  import { BUNDLE, compileChunk, load, readBytecode } from './bin/bundle.js';
  const chunks = readdirSync(BUNDLE).filter((name) => name.endsWith('.js'));
  const refused = chunks.filter((chunk) => compileChunk(chunk, readBytecode(chunk)).cachedDataRejected !== false);
  for (const chunk of chunks) load('./' + chunk);
  console.log(JSON.stringify({ chunks, refused }));`;

test('every chunk of the built program loads, and V8 takes its bytecode', () => {
  const args = ['--input-type=module', '--eval', LOAD_EVERY_CHUNK];
  const output = execFileSync(process.execPath, args, { cwd: projectRoot, env: environmentFor(''), encoding: 'utf8' });
  expect(JSON.parse(output)).toEqual({ chunks: expect.arrayContaining(['run-program.js']), refused: [] });
});
