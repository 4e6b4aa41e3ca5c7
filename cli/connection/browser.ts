import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { settlesWithin } from '../../libs/basics/async/wait.ts';
import { localUserOf } from '../../libs/basics/net/local-user.ts';

const BROWSER_TIMEOUT_MS = 30_000;
const REFUSAL = 'This link is for the user who asked for it. If that is you, run "berth dashboard --print".\n';

function opener({ BROWSER, DISPLAY, WAYLAND_DISPLAY }: NodeJS.ProcessEnv): string | undefined {
  if (BROWSER) return BROWSER;
  if (process.platform === 'darwin') return 'open';
  return DISPLAY || WAYLAND_DISPLAY ? 'xdg-open' : undefined;
}

/** Resolves only if the opener fails. Success cannot be told from its exit: it may exit at once, or be the browser. */
function untilOpenerFails(program: string, address: string): Promise<void> {
  const { BERTH_TOKEN: _withheld, ...env } = process.env;
  const child = spawn(program, [address], { env, stdio: 'ignore', detached: true });
  child.unref();
  return new Promise((resolve) => child.on('error', () => resolve()).on('exit', (code) => code === 0 || resolve()));
}

/**
 * Opens a secret URL, and resolves to true if a browser fetched it. Every user can read a program's arguments, so the
 * browser is given a local address, which redirects only this user.
 */
export async function openInBrowser(secret: URL): Promise<boolean> {
  const program = opener(process.env);
  if (program === undefined) return false;
  const path = `/${randomUUID()}`;
  let wasOpened = false;
  const server = createServer(async (request, response) => {
    const user = await localUserOf(request.socket);
    const isOwn = user === 'unsupported' || user === 0 || user === process.getuid?.();
    if (request.url !== path || !isOwn) return void response.writeHead(403).end(REFUSAL);
    wasOpened = true;
    response.writeHead(303, { location: secret.href, connection: 'close' }).end(() => server.emit('opened'));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const address = `http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`;
  await settlesWithin(BROWSER_TIMEOUT_MS, Promise.race([once(server, 'opened'), untilOpenerFails(program, address)]));
  server.close().closeAllConnections();
  return wasOpened;
}
