import { spawn } from 'node:child_process';
import { closeSync, fstatSync, ftruncateSync, openSync, readFileSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';

const LOG_MAX_BYTES = 16 * 1024 * 1024;
const LOG_CHECK_MS = 10_000;

/** Runs this same command in the background. Once it is ready or has failed, prints what it would have printed. */
export async function detach(home: string): Promise<void> {
  await mkdir(home, { recursive: true, mode: 0o700 });
  const logPath = join(home, 'berth.log');
  const log = openSync(logPath, 'a', 0o600);
  const logStart = fstatSync(log).size;
  const args = [...process.execArgv, ...process.argv.slice(1).filter((arg) => arg !== '--detach')];
  const env = { ...process.env, BERTH_HOME: home, BERTH_DETACH: 'false' };
  const child = spawn(process.execPath, args, { env, detached: true, stdio: ['ignore', log, log, 'ipc'] });
  closeSync(log);

  const readyLine = await new Promise<unknown>((resolve) =>
    child.once('message', resolve).once('exit', () => resolve(undefined)),
  );
  if (readyLine === undefined) {
    process.stderr.write(readFileSync(logPath).subarray(logStart));
    process.exitCode = child.exitCode || 1;
    return;
  }
  child.disconnect();
  child.unref();
  console.log(readyLine);
  console.error(`It runs in the background and logs to ${logPath}. Stop it with "berth down".`);
}

/** Prints the line, and sends it to the parent process if that was started with `--detach`. */
export function announceReady(line: string): void {
  console.log(line);
  if (!process.connected) return;
  process.send?.(line);
  setInterval(() => {
    const log = fstatSync(process.stderr.fd);
    if (log.isFile() && log.size > LOG_MAX_BYTES) ftruncateSync(process.stderr.fd);
  }, LOG_CHECK_MS).unref();
}
