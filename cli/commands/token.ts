import { toJson } from '@bufbuild/protobuf';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { type TokenInfo, TokenInfoSchema, TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { isLoopback, parseEndpoints } from '../../libs/basics/net/address.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { formatAge } from '../../libs/model/resources/cells.ts';
import { ROLES } from '../../libs/model/tenants/roles.ts';
import { idOfJoinToken, looksLikeJoinToken, parseJoinToken } from '../../libs/transport/trust/join-token.ts';
import { withService } from '../connection/session.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { countOption, durationOption, shortOption } from '../options/values.ts';
import { formatTable } from '../output/table.ts';

const DAY_SECONDS = 86_400;
const LIFETIME_DEFAULT_DAYS = 90;
const LIFETIME_MAX_DAYS = 3_650;
const JOIN_LIFETIME_DEFAULT_SECONDS = 3_600;
const SCOPE_OPTIONS = ['tenant', 'namespace', 'role'];

interface CreateOptions {
  readonly admin?: boolean;
  readonly viewer?: boolean;
  readonly tenant?: string;
  readonly namespace?: string[];
  readonly role?: string[];
  readonly join?: boolean;
  readonly uses?: number;
  /** In seconds; 0 is never. */
  readonly expires: number;
  readonly ttl?: number;
}

function lifetimeOption(text: string): number {
  if (text === 'never') return 0;
  const days = /^(\d+)d$/.exec(text)?.[1];
  const seconds = days === undefined ? Math.ceil(durationOption(text) / 1000) : Number(days) * DAY_SECONDS;
  if (seconds > 0 && seconds <= LIFETIME_MAX_DAYS * DAY_SECONDS) return seconds;
  throw new InvalidArgumentError(`expected 1s to ${LIFETIME_MAX_DAYS}d, or "never"`);
}

const collect = (text: string, earlier: string[] = []): string[] => [...earlier, ...shortOption(text).split(',')];

function describeExpiry({ expiryTimestamp }: TokenInfo): string {
  if (expiryTimestamp === '') return 'never';
  const leftMs = Date.parse(expiryTimestamp) - Date.now();
  return leftMs > 0 ? `in ${formatDuration(leftMs)}` : 'expired';
}

function print(tokens: readonly TokenInfo[], { output }: { output?: string }): void {
  const rows = tokens.map((token) => [
    token.id,
    token.subject,
    ...(token.join
      ? [`<join: ${token.join.used} of ${token.join.uses} used>`, '<none>', '<none>']
      : [
          token.scope?.tenant ?? (token.viewer ? '<viewer>' : '<administrator>'),
          token.scope?.namespaces.join() || '<all>',
          token.scope?.roles.join() || (token.viewer ? 'view' : '<all>'),
        ]),
    describeExpiry(token),
    formatAge(token.creationTimestamp),
  ]);
  const items = tokens.map((token) => toJson(TokenInfoSchema, token));
  if (output === 'json') console.log(JSON.stringify({ items }, undefined, 2));
  else process.stdout.write(formatTable(['ID', 'SUBJECT', 'TENANT', 'NAMESPACES', 'ROLES', 'EXPIRES', 'AGE'], rows));
}

async function createJoinToken(
  subject: string,
  { uses = 1, ttl, expires }: CreateOptions,
  command: Command,
): Promise<void> {
  const lifetimeSeconds =
    ttl ?? (command.getOptionValueSource('expires') === 'cli' ? expires : JOIN_LIFETIME_DEFAULT_SECONDS);
  if (uses === 0) command.error('error: --uses must be at least 1');
  const request = { subject, lifetimeSeconds, access: { case: 'join', value: { uses } } } as const;
  const { token } = await withService(TokenService, (tokens) => tokens.createToken(request));
  const where = uses === 1 ? 'the machine that is to join' : `up to ${uses} machines`;
  console.error(
    `It expires in ${formatDuration(lifetimeSeconds * 1000)}. On ${where}, run:\n\n  berth agent --join ${token}\n`,
  );
  if (parseEndpoints(parseJoinToken(token).addresses).every(({ host }) => isLoopback(host))) {
    console.error('warning: the API gives a loopback address, which only its own machine can reach; see --node-api');
  }
  // A terminal has just shown it.
  if (!process.stdout.isTTY) console.log(token);
}

async function create(subject: string | undefined, options: CreateOptions, command: Command): Promise<void> {
  if (options.join) return createJoinToken(subject ?? 'nodes', options, command);
  if (options.uses !== undefined || options.ttl !== undefined) command.error('error: --uses and --ttl need --join');
  if (subject === undefined) command.error("error: missing required argument 'subject'");
  const { admin, viewer, tenant, namespace: namespaces, role: roles, expires: lifetimeSeconds } = options;
  if (!admin && !viewer && tenant === undefined)
    command.error('error: say whose token it is, with --tenant NAME, --viewer, --admin or --join');
  const access =
    tenant === undefined
      ? ({ case: admin ? 'administrator' : 'viewer', value: true } as const)
      : ({ case: 'scope', value: { tenant, namespaces, roles } } as const);
  const request = { subject, access, lifetimeSeconds };
  const { token, info } = await withService(TokenService, (tokens) => tokens.createToken(request));
  console.log(token);
  console.error(`Use it as BERTH_TOKEN. It is shown only this once, and expires ${info && describeExpiry(info)}.`);
}

export function register(program: Command): void {
  const token = program
    .command('token')
    .description('Issue, list and revoke tokens for administrators, viewers, tenants and joining machines.');
  addExamples(token, 'berth token create ann --tenant acme', 'berth token list');

  const viewer = new Option('--viewer', 'it reads everything but Secrets, and changes nothing');
  const creating = token
    .command('create')
    .description('Print a new token.')
    .argument('[subject]', 'who will hold it: a person or a program; optional with --join')
    .option('--tenant <name>', 'it reaches the namespaces that this tenant owns')
    .option('-n, --namespace <name>', 'only this one of them; may be repeated', collect)
    .option('--role <role>', `only this role; may be repeated (${ROLES.join(', ')})`, collect)
    .addOption(viewer.conflicts(['admin', 'join', ...SCOPE_OPTIONS]))
    .addOption(new Option('--admin', 'it may do everything').conflicts(SCOPE_OPTIONS))
    .addOption(
      new Option('--expires <duration>', 'how long it lasts, or "never"')
        .argParser(lifetimeOption)
        .default(LIFETIME_DEFAULT_DAYS * DAY_SECONDS, `${LIFETIME_DEFAULT_DAYS}d`),
    )
    .addOption(new Option('--join', 'it enrols a machine as a node').conflicts(['admin', ...SCOPE_OPTIONS]))
    .option('--uses <n>', 'how many machines may join with it (default: 1)', countOption)
    .addOption(
      new Option('--ttl <duration>', 'how long a join token lasts (default: 1h)')
        .argParser(lifetimeOption)
        .conflicts('expires'),
    )
    .action(create);
  addExamples(
    creating,
    'berth token create ann --tenant acme',
    'berth token create bob --viewer',
    'berth token create dashboard --tenant acme -n shop --role view --expires 30d',
    'berth token create --join --ttl 15m',
  );

  const listing = token
    .command('list')
    .description('List the tokens, without their secrets.')
    .addOption(formatOption('in place of a table'))
    .action(async (options) => {
      const { tokens } = await withService(TokenService, (service) => service.listTokens({}));
      print(tokens, options);
    });
  addExamples(listing, 'berth token list -o json');

  const revoking = token
    .command('revoke')
    .description('Stop a token from working, and end its open streams.')
    .argument('<id>', 'from "berth token list", or the whole token')
    .action(async (given: string) => {
      const id = looksLikeJoinToken(given) ? idOfJoinToken(parseJoinToken(given)) : (given.split(':')[0] ?? '');
      await withService(TokenService, (tokens) => tokens.revokeToken({ id }));
      console.log(`token ${id} revoked`);
    });
  addExamples(revoking, 'berth token revoke tenant/3f9c2a71b0de');

  const asking = token
    .command('whoami')
    .description('Describe the token in use.')
    .addOption(formatOption('in place of a table'))
    .action(async (options) => {
      const { info } = await withService(TokenService, (tokens) => tokens.getIdentity({}));
      print(info ? [info] : [], options);
    });
  addExamples(asking, 'berth token whoami');
}
