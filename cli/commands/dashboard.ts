import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { type Command, InvalidArgumentError } from 'commander';
import { SessionService } from '../../gen/berth/v1/session_service_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { createClient } from '../../libs/rpc/client.ts';
import { findHttpSide } from '../apps/http-side.ts';
import { addExamples, withClient } from '../session.ts';

/** An opener that is still running by then is the browser itself. */
const OPENER_PATIENCE_MS = 1_500;

const isWebAddress = (text: string): boolean => /^https?:\/\//.test(text) && URL.canParse(text);

function webAddress(text: string): string {
  if (isWebAddress(text)) return text;
  throw new InvalidArgumentError('expected an http or https URL');
}

function opener({ BROWSER, DISPLAY, WAYLAND_DISPLAY }: NodeJS.ProcessEnv): string | undefined {
  if (BROWSER) return BROWSER;
  if (process.platform === 'darwin') return 'open';
  return DISPLAY || WAYLAND_DISPLAY ? 'xdg-open' : undefined;
}

async function openInBrowser(url: URL): Promise<boolean> {
  const program = opener(process.env);
  if (program === undefined) return false;
  const { BERTH_TOKEN: _withheld, ...env } = process.env;
  const child = spawn(program, [url.href], { env, stdio: 'ignore', detached: true });
  try {
    const [exitCode] = await once(child, 'exit', { signal: AbortSignal.timeout(OPENER_PATIENCE_MS) });
    return exitCode === 0;
  } catch {
    child.unref();
    return child.pid !== undefined;
  }
}

async function dashboard(options: { print?: boolean; url?: string }): Promise<void> {
  const link = await withClient(({ channel }) => createClient(SessionService, channel).createSignInLink({}));
  // An opener would as readily run a file that the server named.
  if (!isWebAddress(link.url)) throw new BerthError('Internal', 'the server gave no web address for its dashboard');
  const url = new URL(new URL(link.url).hash, options.url ?? (await findHttpSide(link.url)).url);
  if (!options.print && (await openInBrowser(url))) {
    return console.error(`Opened ${url.origin}${url.pathname} in your browser.`);
  }
  console.log(url.href);
  console.error('Open that link in a browser. It signs you in once, within two minutes.');
}

export function register(program: Command): void {
  const command = program
    .command('dashboard')
    .description('Open the dashboard in a browser, signed in with your own roles.')
    .option('--print', 'print the sign-in link, and open nothing')
    .option('--url <url>', "where your browser reaches the API's HTTP port, if through a tunnel", webAddress)
    .action(dashboard);
  addExamples(command, 'berth dashboard', 'berth dashboard --print --url http://localhost:8402');
}
