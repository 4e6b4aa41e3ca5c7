import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { projectRoot } from '../test/support/programs.ts';
import { temporaryFolder } from '../test/support/services.ts';

/** The lines that the script prints for a repository of these files. */
async function problemsIn(files: Record<string, string>): Promise<string[]> {
  const cwd = await temporaryFolder();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), text);
  }
  const script = join(projectRoot, 'scripts/check-imports.js');
  const { status, stderr } = spawnSync(process.execPath, [script], { cwd, encoding: 'utf8' });
  expect(status).toBe(stderr === '' ? 0 : 1);
  return stderr.split('\n').filter(Boolean);
}

test('imports that run downward pass, and tests may import anything', async () => {
  const files = {
    'cli/main.ts': "import '../server/up.ts';\nimport '../services/api/main.ts';",
    'server/up.ts': "import '../services/api/main.ts';",
    'services/api/main.ts': "import './auth/a.ts';\nimport '../../libs/index.ts';\nimport '../../gen/a_pb.ts';",
    'services/api/main.test.ts': "import '../storage/main.ts';",
    'services/api/api.fixture.ts': "import '../../cli/main.ts';",
    'libs/index.ts': "export * from './client/berth/a.ts';",
    'libs/client/berth/a.ts': "import '../../basics/async/a.ts';",
  };
  expect(await problemsIn(files)).toEqual([]);
});

test('an import that crosses into a service is refused with its line, however it is written', async () => {
  const files = {
    'libs/transport/bus/a.ts': "import { b } from '../rpc/b.ts';\nimport type { C } from '../../../services/api/c.ts';",
    'services/api/apps/deep.ts': "export * from '../../agent/main.ts';",
    'services/api/lazy.ts': "await import(\n  '../storage/main.ts');",
  };
  expect(await problemsIn(files)).toEqual([
    'libs/transport/bus/a.ts:2 imports services/api/c.ts; libs may import only gen',
    'services/api/apps/deep.ts:1 imports services/agent/main.ts; services/api may import only libs, gen',
    'services/api/lazy.ts:1 imports services/storage/main.ts; services/api may import only libs, gen',
  ]);
});

test.each([
  ['server/a.ts', 'cli/b.ts'],
  ['services/api/a.ts', 'server/b.ts'],
  ['services/api/a.ts', 'cli/b.ts'],
  ['builder/a.ts', 'services/api/b.ts'],
  ['dashboard/a.tsx', 'cli/b.ts'],
  ['cli/a.ts', 'builder/b.ts'],
])('%s may not import %s', async (from, to) => {
  const specifier = '../'.repeat(from.split('/').length - 1) + to;
  expect(await problemsIn({ [from]: `import '${specifier}';` })).toEqual([
    expect.stringContaining(`${from}:1 imports ${to}; `),
  ]);
});

test('a layer may not import one above it, and a file must be in a known layer', async () => {
  const files = { 'libs/model/pods/a.ts': "import '../../decisions/placement/b.ts';", 'libs/utils/c.ts': '' };
  expect(await problemsIn(files)).toEqual([
    'libs/utils/c.ts is in no layer; the layers are basics, transport, model, decisions, client',
    'libs/model/pods/a.ts:1 imports libs/decisions/placement/b.ts; layers import only downward: ' +
      'basics < transport < model < decisions < client',
  ]);
});

test("a cycle between libs' folders is shown whole, even if no files form one", async () => {
  const files = {
    'libs/model/apps/a.ts': "import '../pods/deep/b.ts';",
    'libs/model/pods/c.ts': "import '../apps/d.ts';",
  };
  expect(await problemsIn(files)).toEqual([
    'a cycle between folders:',
    '  libs/model/apps/a.ts:1 imports libs/model/pods/deep/b.ts',
    '  libs/model/pods/c.ts:1 imports libs/model/apps/d.ts',
  ]);
});

test('a cycle between files is shown whole, and type and dynamic imports count', async () => {
  const files = {
    'cli/a.ts': "import './b.ts';",
    'cli/b.ts': "import type { C } from './deep/c.ts';",
    'cli/deep/c.ts': "import '../d.ts';",
    'cli/d.ts': "\nawait import('./b.ts');",
  };
  expect(await problemsIn(files)).toEqual([
    'a cycle between files:',
    '  cli/b.ts:1 imports cli/deep/c.ts',
    '  cli/deep/c.ts:1 imports cli/d.ts',
    '  cli/d.ts:2 imports cli/b.ts',
  ]);
});
