import type { IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import { send } from '../../libs/basics/net/http-transfer.ts';
import type { EngineKind } from './context-files.ts';

const NO_LOGIN = Buffer.from('{}').toString('base64');

export interface EngineEvent {
  readonly stream?: string;
  readonly error?: string;
  /** Says what `aux` holds. */
  readonly id?: string;
  readonly aux?: unknown;
}

export const unusable = (error: unknown): never => refuse(`cannot use the container engine: ${messageOf(error)}`);

export const repositoryOf = (image: string): string => image.slice(0, image.lastIndexOf(':'));

function call(socketPath: string, method: string, path: string, body?: Readable): Promise<IncomingMessage> {
  const headers = { 'content-type': 'application/x-tar', 'x-registry-auth': NO_LOGIN };
  return send(undefined, { socketPath, path, method, headers, agent: false }, body).catch(unusable);
}

export async function engineKindAt(socketPath: string): Promise<EngineKind> {
  const { headers } = (await call(socketPath, 'GET', '/_ping')).resume();
  return 'libpod-api-version' in headers ? 'podman' : 'docker';
}

/** An engine answers 200, and then reports both progress and failure as lines of JSON. Text output is printed. */
export async function callEngine(
  socketPath: string,
  { path, what, body }: { path: string; what: string; body?: Readable },
  onEvent?: (event: EngineEvent) => void,
): Promise<void> {
  const response = await call(socketPath, 'POST', path, body);
  if (response.statusCode !== 200) refuse(`${what} failed: ${(await text(response)).trim()}`);
  for await (const line of createInterface({ input: response })) {
    const event: EngineEvent = JSON.parse(line.trim() || '{}');
    if (event.error) refuse(`${what} failed: ${event.error.trim()}`);
    if (event.stream) process.stdout.write(event.stream);
    onEvent?.(event);
  }
}
