import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { get, type IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { birthOf } from '../../../libs/basics/process/process-lock.ts';
import { startProcess } from '../../support/processes.ts';
import { projectRoot } from '../../support/programs.ts';
import { temporaryFolder } from '../../support/services.ts';

const NOBODY = 65_534;

/** Not every resolver knows that names under .localhost are loopback, as browsers and curl do. */
function answerOf(url: string): Promise<string> {
  const { host, port } = new URL(url);
  return new Promise((resolve, reject) => {
    const respond = (response: IncomingMessage) => resolve(text(response));
    get({ host: '127.0.0.1', port, headers: { host }, agent: false }, respond).on('error', reject);
  });
}

/** The user gets this machine's way of reaching the registry, and nothing else of ours. */
function prepareAccount(home: string): void {
  const settings = execFileSync('npm', ['config', 'get', 'userconfig'], { encoding: 'utf8' }).trim();
  const lines = existsSync(settings) ? readFileSync(settings, 'utf8').split('\n') : [];
  writeFileSync(join(home, '.npmrc'), lines.filter((line) => !line.startsWith('cache')).join('\n'));
  execFileSync('git', ['clone', '--quiet', projectRoot, join(home, 'berth')]);
}

test("npm start works on a fresh clone without root, a killed replica returns, the README's commands work, and Ctrl-C ends it all", async () => {
  const home = await temporaryFolder();
  prepareAccount(home);
  const isRoot = process.getuid?.() === 0;
  if (isRoot) execFileSync('chown', ['-R', `${NOBODY}:${NOBODY}`, home]);
  const inherited = Object.entries(process.env).filter(([name]) => !/^(BERTH_|npm_(?!config_registry))/i.test(name));
  const env = { ...Object.fromEntries(inherited), HOME: home };
  const asUser = isRoot ? ['setpriv', `--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups'] : [];
  const npm = ['npm', '--prefix', join(home, 'berth'), 'start', '--', '--port', '0'];
  // In a process group of its own, as a terminal would run it.
  const started = startProcess('setsid', ['env', '-C', home, ...asUser, ...npm], env);
  const interrupt = () =>
    started.child.exitCode === null &&
    started.child.signalCode === null &&
    process.kill(-(started.child.pid as number), 'SIGINT');
  onTestFinished(async () => void (interrupt() && (await started.exited)));

  const [, url = ''] = await started.waitFor(/The shop answers at (\S+)/);
  expect(started.output().match(/^(web|worker)-\S+ +1\/1 +Running/gm)).toHaveLength(4);
  const pids = new Set<number>();
  const meetAnother = async () => {
    const pid = /process (\d+)/.exec(await answerOf(url))?.[1];
    return (pid ? pids.add(Number(pid)) : pids).size;
  };
  await expect.poll(meetAnother).toBe(3);
  process.kill([...pids][0] as number, 'SIGKILL');
  await expect.poll(meetAnother).toBe(4);

  const [, commands = ''] =
    /in another terminal:\s+```sh\n(.*?)```/s.exec(readFileSync(join(projectRoot, 'README.md'), 'utf8')) ?? [];
  const script = commands.replaceAll(':7401/', `:${new URL(url).port}/`);
  const terminal = startProcess('env', ['-C', join(home, 'berth'), ...asUser, 'sh', '-ec', script], env);
  expect([await terminal.exited, terminal.output()]).toEqual([
    0,
    expect.stringMatching(/Welcome to the shop.*Running.*deployment\/web.*http:\/\/.*deleted/s),
  ]);

  interrupt();
  await started.exited;
  expect([...pids].filter((pid) => birthOf(pid))).toEqual([]);
});
