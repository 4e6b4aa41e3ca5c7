import { execFile } from 'node:child_process';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { environmentFor } from '../../support/deployments.ts';
import { projectRoot } from '../../support/programs.ts';
import { temporaryFolder } from '../../support/services.ts';

const INSTALLED = 'node_modules/berth-cluster';
const { NODE_EXTRA_CA_CERTS, NODE_OPTIONS, SSL_CERT_FILE } = process.env;
const registryTrust = { NODE_EXTRA_CA_CERTS, NODE_OPTIONS, SSL_CERT_FILE };

async function emptyProject() {
  const folder = await temporaryFolder();
  const inherited = Object.entries({ ...environmentFor(join(folder, 'home')), ...registryTrust });
  // As on a machine with no compiler, where optional native parts are left out.
  const env = {
    ...Object.fromEntries(inherited.filter(([name]) => !/^npm_(?!config_registry)/i.test(name))),
    CC: 'false',
    CXX: 'false',
    npm_config_prefer_offline: 'true',
  };
  const run = async (program: string, ...args: string[]) =>
    (await promisify(execFile)(program, args, { cwd: folder, env })).stdout;
  await writeFile(join(folder, 'package.json'), '{ "type": "module" }');
  return { folder, run };
}

async function installAndRunExample({ folder, run }: Awaited<ReturnType<typeof emptyProject>>, source: string) {
  await run('npm', 'install', '--engine-strict', '--no-audit', '--no-fund', source);
  const berth = (...args: string[]) => run(join(folder, 'node_modules/.bin/berth'), ...args);
  onTestFinished(async () => void (await berth('down')));
  const [, port] = /HTTP on \S+:(\d+),/.exec(await berth('up', '--detach', '--port', '0')) ?? [];
  await berth('apply', '-f', `${INSTALLED}/examples/shop.yaml`, '--wait');
  await expect.poll(() => run('curl', '-s', `http://web.localhost:${port}/`)).toContain('Welcome to the shop');
}

test('a packed tarball runs the example, and its types check the TypeScript client', async () => {
  const project = await emptyProject();
  const { folder, run } = project;
  // Its scripts would build again under the feet of the other tests.
  const tarball = (await run('npm', 'pack', '--silent', '--ignore-scripts', projectRoot)).trim();
  await installAndRunExample(project, `./${tarball}`);
  expect(await readdir(join(folder, INSTALLED))).toContain('LICENSE');
  expect(await readdir(join(folder, INSTALLED, 'dist'))).not.toContain('test');

  await writeFile(join(folder, 'client.ts'), await readFile(join(folder, INSTALLED, 'examples/client.ts')));
  const strictly = ['--strict', '--module', 'nodenext', '--target', 'es2023', '--types', 'node'];
  await run(join(projectRoot, 'node_modules/.bin/tsc'), ...strictly, 'client.ts');
  expect(await run(process.execPath, 'client.js')).toBe('pod/greeter: CREATED\nHello from a pod\n');
});

test('an install from git runs the example', async () => {
  await installAndRunExample(await emptyProject(), `git+${pathToFileURL(projectRoot)}#${await headOf(projectRoot)}`);
});

async function headOf(cwd: string): Promise<string> {
  return (await promisify(execFile)('git', ['rev-parse', 'HEAD'], { cwd })).stdout.trim();
}
