import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../test/support/services.ts';
import { listContext } from './context-files.ts';
import { parseDockerignore } from './dockerignore.ts';

async function listed(files: Record<string, string | Buffer>) {
  const folder = await temporaryFolder();
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), content);
  }
  return (await listContext(folder, 'docker')).map(({ path }) => path);
}

test.each([
  ['.env*', ['.env', '.env.local', '.envs/a'], ['a/.env', 'xenv']],
  ['**/.env', ['.env', 'a/b/.env', 'a/.env/c'], ['a.env']],
  ['/secrets/', ['secrets', 'secrets/a'], ['a/secrets', 'secrets2']],
  ['./a/../b', ['b'], ['a']],
  ['a/**', ['a/b', 'a/b/c'], ['a']],
  ['a/**/z', ['a/z', 'a/b/c/z'], ['az']],
  ['**.log', ['a.log', 'a/b.log'], ['alog']],
  ['*/temp?', ['a/temp1'], ['temp1', 'a/b/temp1', 'a/temp']],
  ['[a-c].txt\n[^a-y].md', ['b.txt', 'z.md'], ['d.txt', 'a.md']],
  ['c++\n(admin)\n$HOME\n{a,b}', ['c++', '(admin)/x', '$HOME', '{a,b}'], ['cc', 'admin', 'a']],
  ['\\[id\\]\n\\*', ['[id]', '*'], ['i', 'a']],
  ['# note\n  spaced  \n #hash', ['spaced', '#hash'], ['# note']],
  ['*.md\n! README*.md\nREADME-secret.md', ['a.md', 'README-secret.md'], ['README.md', 'a.MD']],
  ['*\n!src', ['constructor', 'a/b'], ['src', 'src/a']],
])('%j leaves out %j and keeps %j', (text, ignored, kept) => {
  expect([...ignored, ...kept].filter(parseDockerignore(text, '.dockerignore'))).toEqual(ignored);
});

test('a folder that is left out is listed for the sake of what is kept in it, in the order that BuildKit needs', async () => {
  const files = { '.dockerignore': '*\n!a/b/kept\n!a-b', 'a/b/kept': '', 'a/b/gone': '', 'a/c/gone': '', 'a-b': '' };
  expect(await listed(files)).toEqual(['a', 'a/b', 'a/b/kept', 'a-b']);
});

test.each([
  ['with a byte order mark and CRLF', Buffer.from('\uFEFF.env\r\n.dockerignore\r\n')],
  ['as UTF-16', Buffer.from('\uFEFF.env\r\n.dockerignore\r\n', 'utf16le')],
])('a file saved %s is read like any other', async (_how, content) => {
  expect(await listed({ '.dockerignore': content, '.env': '', kept: '' })).toEqual(['kept']);
});

test("the Dockerfile's own ignore file wins, and Podman's serves where there is no other", async () => {
  expect(await listed({ 'Dockerfile.dockerignore': '*\n!a', '.dockerignore': 'a', a: '' })).toEqual(['a']);
  expect(await listed({ '.containerignore': '.*', '.env': '', a: '' })).toEqual(['a']);
});

test('a pattern that cannot be read fails the build, by its line', async () => {
  await expect(listed({ '.dockerignore': 'a\n[b' })).rejects.toThrow('.dockerignore:2: "[b" is not a valid pattern');
});
