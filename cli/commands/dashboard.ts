import { type Command, InvalidArgumentError } from 'commander';
import { SessionService } from '../../gen/berth/v1/session_service_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { openInBrowser } from '../connection/browser.ts';
import { findHttpEndpoint } from '../connection/http-endpoint.ts';
import { withService } from '../connection/session.ts';
import { addExamples } from '../options/common.ts';

const isWebAddress = (text: string): boolean => /^https?:\/\//.test(text) && URL.canParse(text);

function webAddress(text: string): string {
  if (isWebAddress(text)) return text;
  throw new InvalidArgumentError('expected an http or https URL');
}

/** A browser lacks the CA, so on loopback it uses plain HTTP, once the port has presented the cluster's certificate. */
async function checkedForBrowser(advertised: string): Promise<string> {
  const { url } = await findHttpEndpoint(advertised);
  return advertised.startsWith('http:') ? advertised : url;
}

async function dashboard(options: { print?: boolean; url?: string }): Promise<void> {
  const link = await withService(SessionService, (sessions) => sessions.createSignInLink({}));
  if (!isWebAddress(link.url)) throw new BerthError('Internal', 'the server gave no web address for its dashboard');
  const url = new URL(new URL(link.url).hash, options.url ?? (await checkedForBrowser(link.url)));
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
