import { toJson } from '@bufbuild/protobuf';
import { type Command, Option } from 'commander';
import { ServerSchema, ServerService } from '../../gen/berth/v1/server_service_pb.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { withService } from '../connection/session.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { durationOption } from '../options/values.ts';
import { formatTable } from '../output/table.ts';

const TOKEN_LIFETIME_MS = 3_600_000;
const REMOVE_TIMEOUT_MS = 60_000;

async function list({ output }: { output?: string }): Promise<void> {
  const { servers } = await withService(ServerService, (service) => service.listServers({}));
  const items = servers.map((server) => toJson(ServerSchema, server));
  if (output === 'json') return console.log(JSON.stringify({ items }, undefined, 2));
  if (servers.length === 0) return console.error('No server was started with "berth up --listen".');
  const rows = servers.map(({ name, state, address, version }) => [name, state, address, version]);
  process.stdout.write(formatTable(['NAME', 'STATE', 'ADDRESS', 'VERSION'], rows));
  if (servers.filter(({ state }) => state !== 'Joining').length === 2) {
    console.error('warning: two servers both have to be up; add a third to survive the loss of one');
  }
}

async function createToken({ expires }: { expires: number }): Promise<void> {
  const lifetimeSeconds = Math.min(Math.ceil(expires / 1000), 2 ** 32 - 1);
  const { token } = await withService(ServerService, (service) => service.createServerToken({ lifetimeSeconds }));
  console.log(token);
  console.error(
    `On the new server, run "berth up --listen ADDRESS --join TOKEN" within ${formatDuration(expires)}. ` +
      "The token works once, and whoever uses it gets the cluster's keys.",
  );
}

export function register(program: Command): void {
  const server = program.command('server').description('List, add and remove the servers of a fleet.');
  addExamples(server, 'berth server list', 'berth server token');

  const listing = server
    .command('list')
    .description('List the servers, and whether each answers.')
    .addOption(formatOption('in place of a table'))
    .action(list);
  addExamples(listing, 'berth server list');

  const inviting = server
    .command('token')
    .description('Print a token with which one more server can join.')
    .addOption(
      new Option('--expires <duration>', 'how long it lasts, up to 24h')
        .argParser(durationOption)
        .default(TOKEN_LIFETIME_MS, '1h'),
    )
    .action(createToken);
  addExamples(inviting, 'berth server token --expires 10m');

  const removing = server
    .command('remove')
    .description('Take a server out of the cluster for good. Its node stays until you delete it.')
    .argument('<name>', 'from "berth server list"')
    .option('--force', 'also if it is up; it then stops, and leaves its pods running')
    .action(async (name: string, { force }: { force?: boolean }) => {
      await withService(ServerService, (service) =>
        service.removeServer({ name, force }, { timeoutMs: REMOVE_TIMEOUT_MS }),
      );
      console.log(`server ${name} removed`);
      console.error(`Its node is still listed. If the machine is gone for good, run "berth delete node ${name}".`);
    });
  addExamples(removing, 'berth server remove s2');
}
