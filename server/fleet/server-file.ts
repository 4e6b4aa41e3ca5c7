import { join } from 'node:path';
import { createLimiter } from '../../libs/basics/async/limiter.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../libs/basics/files/private-files.ts';
import type { Ports, ServerInfo } from '../../libs/transport/service/servers.ts';

const FORMAT_VERSION = 1;
const STANDINGS = ['founding', 'joining', 'member', 'removed'] as const;

/** What a server needs before it can read the store, so that it restarts with no token and in any order. */
export interface ServerState extends ServerInfo {
  readonly ports: Ports;
  /** A server is founding or joining until it has first served. */
  readonly standing: (typeof STANDINGS)[number];
  /** The other servers, as last seen. */
  readonly peers: readonly ServerInfo[];
}

export interface ServerFile {
  state(): ServerState;
  update(change: Partial<ServerState>): Promise<void>;
}

const pathIn = (home: string): string => join(home, 'server.json');

export async function readServerState(home: string): Promise<ServerState | undefined> {
  const saved = await readIfPresent(pathIn(home));
  if (saved === undefined) return undefined;
  const unusable = (why: string): BerthError => new BerthError('FailedPrecondition', `${pathIn(home)} ${why}`);
  let state: (ServerState & { format: number }) | null;
  try {
    state = JSON.parse(saved.toString().trim());
  } catch {
    state = null;
  }
  if (typeof state?.format === 'number' && state.format > FORMAT_VERSION)
    throw unusable('was written by a newer Berth');
  if (state?.name && state.ports && STANDINGS.includes(state.standing) && Array.isArray(state.peers)) return state;
  throw unusable('is damaged; put back a copy, or remove this server and join it again with an empty home folder');
}

export async function writeServerFile(home: string, first: ServerState): Promise<ServerFile> {
  let state = first;
  const oneAtATime = createLimiter(1);
  async function write(next: ServerState): Promise<void> {
    await writePrivateFile(pathIn(home), `${JSON.stringify({ format: FORMAT_VERSION, ...next }, undefined, 2)}\n`);
    // Updated only after the write, so that a change whose write failed is tried again.
    state = next;
  }
  await write(first);
  return { state: () => state, update: (change) => oneAtATime(() => write({ ...state, ...change })) };
}
