import type { Command } from 'commander';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { BerthError, hasCode, invalid, refuse } from '../../libs/basics/errors/berth-error.ts';
import { type Endpoint, formatEndpoint, overTls, parseEndpoints } from '../../libs/basics/net/address.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { connectTo } from '../../libs/client/berth/client.ts';
import {
  type ClusterAccess,
  checkContextName,
  readContext,
  saveContext,
  useContext,
} from '../../libs/client/berth/contexts.ts';
import { resolveAuthority } from '../../libs/client/berth/find-cluster.ts';
import { proveAuthority } from '../../libs/client/berth/proof.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { fingerprintOf, peekAuthority } from '../../libs/transport/trust/pinning.ts';
import { addExamples } from '../options/common.ts';
import { warnOfVariables } from '../options/context.ts';
import { confirm, prompt } from '../output/prompt.ts';

const DEFAULT_PORT = 7400;
const TOKEN_MAX_BYTES = 4_096;

interface Options {
  readonly name?: string;
  readonly ca?: string;
}

function withDefaultPort(addresses: string): string {
  const complete = (address: string): string =>
    /^(tls:\/\/)?([\w.-]+|\[.+\])$/.test(address) ? `${address}:${DEFAULT_PORT}` : address;
  const endpoints = addresses.split(',').flatMap((address) => parseEndpoints(complete(address.trim())));
  return endpoints.map(formatEndpoint).join(',');
}

function nameFor(address: string): string {
  const { host, port } = parseEndpoints(address)[0] as Endpoint;
  const name = port === DEFAULT_PORT ? host : `${host}-${port}`;
  return name
    .toLowerCase()
    .replaceAll(':', '-')
    .replace(/^[-_]+/, '');
}

/** `known` was accepted at an earlier login. */
async function confirmAuthority(address: string, known: string | undefined): Promise<string> {
  const shown = await peekAuthority(address);
  const fingerprint = fingerprintOf(shown);
  if (known !== undefined && fingerprintOf(known) === fingerprint) return shown;
  const compare = 'Compare it with what "berth context show" prints on one of the servers';
  if (known !== undefined || !process.stdin.isTTY) {
    const shows = known === undefined ? 'shows the CA' : 'has changed since the last login, and now shows the CA';
    refuse(`${address} ${shows} ${fingerprint}\n${compare}, and give it as --ca.`);
  }
  console.error(`${address} shows the CA ${fingerprint}\n${compare}.`);
  if (await confirm('Is it the same?')) return shown;
  throw new BerthError('Cancelled', 'the CA was not confirmed, so no token was sent');
}

async function readInput(): Promise<string> {
  let input = '';
  for await (const chunk of process.stdin.setEncoding('utf8')) {
    input += chunk;
    if (input.length > TOKEN_MAX_BYTES) invalid('the input is too long to be a token');
  }
  return input.trim();
}

async function readToken(): Promise<string> {
  const token = await (process.stdin.isTTY ? prompt('Token: ', { secret: true }) : readInput());
  if (/^[!-~]+$/.test(token)) return token;
  invalid('expected a token, on one line; "berth token create" makes one');
}

async function settleAccess(asked: string, named?: string, known?: string): Promise<ClusterAccess> {
  if (named !== undefined || parseEndpoints(asked).some(({ secure }) => secure)) {
    const ca = await (named === undefined ? confirmAuthority(asked, known) : resolveAuthority(named, asked));
    return { address: overTls(asked), ca, token: await readToken() };
  }
  const access = { address: asked, token: await readToken() };
  // A server that serves only TLS gives no proof, though its port is forwarded to loopback.
  const ca = await proveAuthority(access).catch((error) =>
    hasCode(error, 'FailedPrecondition') ? confirmAuthority(asked, known) : Promise.reject(error),
  );
  return { ...access, ca };
}

async function login(given: string, options: Options): Promise<void> {
  const home = homeOf();
  const asked = withDefaultPort(given);
  const name = checkContextName(options.name ?? nameFor(asked));
  const earlier = await readContext(home, name).catch((error) => {
    if (!hasCode(error, 'NotFound', 'FailedPrecondition')) throw error;
  });
  const access = await settleAccess(asked, options.ca ?? (process.env.BERTH_CA || undefined), earlier?.ca);

  const client = connectTo(access);
  const { info } = await createClient(TokenService, client.channel).getIdentity({}).finally(client.close);
  await saveContext(home, name, access);
  await useContext(home, name);
  const who = `${printable(info?.subject ?? '')}${info?.viewer ? ', a viewer' : ''}`;
  console.log(`Logged in to ${access.address} as ${who}. The current context is ${name}.`);
  warnOfVariables();
}

export function register(program: Command): void {
  const command = program
    .command('login')
    .summary('Save a cluster and your token for it as a context.')
    .description(
      'Checks the cluster by its CA, then asks for a token or reads one from standard input. If the cluster accepts ' +
        'it, saves them as a context and makes that the current one.',
    )
    .argument('<address>', `host[:port] of the API (default port ${DEFAULT_PORT}), or several with commas between`)
    .option('--ca <file|sha256:…>', "the cluster's ca.crt or its fingerprint (default: show it, and ask)")
    .option('--name <name>', "the context's name (default: the host's)")
    .action(login);
  addExamples(
    command,
    'berth login berth.example.com',
    'berth login 10.0.0.1,10.0.0.2,10.0.0.3 --name prod --ca ca.crt < token.txt',
  );
}
