import { createInterface } from 'node:readline';
import type { Command } from 'commander';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { connectTo } from '../../libs/client/berth/client.ts';
import type { ClusterAccess } from '../../libs/client/berth/contexts.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { moveRemotesToTls } from '../apps/git-remote.ts';
import { findHttpEndpoint } from '../connection/http-endpoint.ts';

/** Reads the origin that git will send the token to. Git writes "key=value" lines, and then an empty line. */
async function readOrigin(): Promise<string | undefined> {
  const asked = new Map<string | undefined, string | undefined>();
  for await (const line of createInterface({ input: process.stdin })) {
    if (line === '') break;
    const [key, value] = line.split('=');
    asked.set(key, value);
  }
  process.stdin.destroy();
  return asked.has('host') ? `${asked.get('protocol')}://${asked.get('host')}` : undefined;
}

/** Over plain HTTP git cannot verify the server, so check that the cluster is up and listens on exactly that port. */
async function checkPlainOrigin(origin: string | undefined, access: ClusterAccess): Promise<void> {
  const client = connectTo(access);
  const { httpUrl } = await createClient(TokenService, client.channel).getIdentity({}).finally(client.close);
  if (origin === undefined) return;
  const loopbackAsOne = (url: string): string => new URL(url).origin.replace('//localhost:', '//127.0.0.1:');
  if (!URL.canParse(httpUrl) || loopbackAsOne(httpUrl) !== loopbackAsOne(origin)) {
    refuse(`${origin} is not this cluster's port, so it gets no token; run "berth app remote"`);
  }
  const { ca } = await findHttpEndpoint(origin, access);
  // Git may have connected before Berth had the port. Only TLS rules that out.
  if (ca) await moveRemotesToTls(origin);
}

async function giveToken(): Promise<void> {
  try {
    const [origin, access] = await Promise.all([readOrigin(), findCluster({})]);
    if (!origin?.startsWith('https:')) await checkPlainOrigin(origin, access);
    console.log(`username=berth\npassword=${access.token}`);
  } catch (error) {
    // Without this, git would ask the user to type the token.
    console.log('quit=1');
    throw error;
  }
}

export function register(program: Command): void {
  program
    .command('git-credential', { hidden: true })
    .description('Give git the token for a push. "berth app remote" sets this up.')
    .action(giveToken);
}
