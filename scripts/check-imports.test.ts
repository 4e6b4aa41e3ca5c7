import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { projectRoot } from '../test/support/programs.ts';
import { temporaryFolder } from '../test/support/services.ts';

test('an import that crosses into a service is refused with its line, however it is written', async () => {
  const cwd = await temporaryFolder();
  const files = {
    'dashboard/view.tsx': "import '../cli/main.ts';",
    'libs/bus/a.ts': "import { b } from '../rpc/b.ts';\nimport type { C } from '../../services/api/c.ts';",
    'services/api/apps/deep.ts': "export * from '../../agent/main.ts';",
    'services/api/lazy.ts': "await import(\n  '../storage/main.ts');",
    'services/api/own.ts': "import './apps/deep.ts';\nimport '../../libs/bus/a.ts';\nimport '../../gen/a_pb.ts';",
    'services/api/own.test.ts': "import '../storage/main.ts';",
  };
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), text);
  }
  const script = join(projectRoot, 'scripts/check-imports.js');
  const { status, stderr } = spawnSync(process.execPath, [script], { cwd, encoding: 'utf8' });
  expect(stderr.match(/^[^;\n]+/gm)?.sort()).toEqual([
    'dashboard/view.tsx:1: imports from cli',
    'libs/bus/a.ts:2: imports from services/api',
    'services/api/apps/deep.ts:1: imports from services/agent',
    'services/api/lazy.ts:1: imports from services/storage',
  ]);
  expect(status).toBe(1);
});
