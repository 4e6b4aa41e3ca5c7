import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type { Readable } from 'node:stream';
import { finished, pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { BerthError, invalid } from '../../../../libs/basics/errors/berth-error.ts';
import type { Exchange } from '../../transport/http/server.ts';
import { packetLine } from './proc-receive-hook.ts';
import type { GitOptions, Repository } from './repository.ts';

// Git's smart protocol over HTTP.

const SHALLOW_COMMITS_MAX = 1_000;

export type GitService = 'git-upload-pack' | 'git-receive-pack';

export function serviceOf({ params, query }: Exchange): GitService {
  const service = params.service ?? query.get('service');
  if (service === 'git-upload-pack' || service === 'git-receive-pack') return service;
  return invalid("only git's smart protocol is served");
}

function commandFor(exchange: Exchange, { folder }: Repository, ...flags: string[]) {
  const protocol = String(exchange.request.headers['git-protocol'] ?? '');
  return {
    args: [serviceOf(exchange).slice('git-'.length), '--stateless-rpc', ...flags, folder],
    variables: { GIT_PROTOCOL: /^version=[012]$/.test(protocol) ? protocol : '' },
  };
}

export async function advertiseRefs(exchange: Exchange, repository: Repository): Promise<void> {
  const service = serviceOf(exchange);
  const { args, variables } = commandFor(exchange, repository, '--advertise-refs');
  const refs = await repository.git(args, { variables, encoding: 'latin1' });
  const heading = refs.startsWith(packetLine('version 2\n')) ? '' : `${packetLine(`# service=${service}\n`)}0000`;
  const headers = { 'content-type': `application/x-${service}-advertisement`, 'cache-control': 'no-cache' };
  exchange.response.writeHead(200, headers).end(heading + refs, 'latin1');
}

export function requestBody({ request }: Exchange): Readable {
  if (request.headers['content-encoding'] !== 'gzip') return request;
  const unzipped = createGunzip();
  return request.on('error', (error) => unzipped.destroy(error)).pipe(unzipped);
}

/** Removes the "shallow" lines with which a shallow clone starts its push, and resolves to their commits. */
export async function takeShallowCommits(body: Readable): Promise<string[]> {
  const commits: string[] = [];
  const ended = finished(body);
  ended.catch(() => {});
  async function read(bytes: number): Promise<Buffer> {
    for (;;) {
      const chunk: Buffer | null = body.read(bytes);
      if (chunk !== null || body.readableEnded) return chunk ?? Buffer.alloc(0);
      await Promise.race([once(body, 'readable'), ended]);
    }
  }
  for (;;) {
    const head = await read(4);
    const length = Number.parseInt(head.toString('latin1'), 16);
    const line = length > 4 ? await read(length - 4) : Buffer.alloc(0);
    const commit = /^shallow ([0-9a-f]{40})\n?$/.exec(line.toString('latin1'))?.[1];
    if (commit === undefined) {
      if (!body.readableEnded) body.unshift(Buffer.concat([head, line]));
      return commits;
    }
    if (commits.push(commit) > SHALLOW_COMMITS_MAX) {
      throw new BerthError('OutOfRange', `the clone's history ends at more than ${SHALLOW_COMMITS_MAX} commits`);
    }
  }
}

export interface GitConnection {
  readonly child: ChildProcess;
  /** Resolves once git has exited, and all its output has been sent. */
  readonly done: Promise<unknown>;
  /** Ends the response. The client waits until then. */
  end(): Promise<void>;
}

/** Pipes the request into a git process, and its output into the response. */
export function connectToGit(
  exchange: Exchange,
  repository: Repository,
  body: Readable,
  options: GitOptions,
): GitConnection {
  const { request, response, params } = exchange;
  const { args, variables } = commandFor(exchange, repository);
  const { child, ended } = repository.start(args, { ...options, variables });
  const { stdin, stdout } = child;
  if (!stdin || !stdout) throw new Error('git was started without pipes');
  body.on('error', () => stdin.destroy()).pipe(stdin);
  if (body.destroyed) stdin.destroy();
  // When git refuses a pack halfway, the client reads the reason only after it has sent the rest, so drain the body.
  stdin.on('error', () => body.unpipe().resume());
  response.writeHead(200, { 'content-type': `application/x-${params.service}-result`, 'cache-control': 'no-cache' });
  // Failures are ignored: git has reported its own to the client, and otherwise the client has gone.
  const done = Promise.allSettled([pipeline(stdout, response, { end: false }), ended]);
  return {
    child,
    done,
    async end() {
      await done;
      body.unpipe().resume();
      if (!request.readableEnded && !request.destroyed) await once(request, 'close').catch(() => {});
      // If git died and the response ended normally, the client would wait for ever for git's final packet.
      if (child.exitCode === 0) response.end();
      else response.socket?.destroySoon();
    },
  };
}

export function serveFetch(exchange: Exchange, repository: Repository): Promise<void> {
  return connectToGit(exchange, repository, requestBody(exchange), { stdio: 'pipe' }).end();
}
