import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import http, { type IncomingMessage } from 'node:http';
import type { RequestOptions } from 'node:https';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';

/** Resolves when the response's headers arrive, even if the server has not read the whole body. */
export async function send(
  target: URL | undefined,
  options: RequestOptions,
  body?: Readable,
): Promise<IncomingMessage> {
  const { request } = target?.protocol === 'https:' ? await import('node:https') : http;
  return new Promise((resolve, reject) => {
    const outgoing = target ? request(target, options, resolve) : request(options, resolve);
    outgoing.on('error', reject).on('timeout', () => outgoing.destroy(new Error('it has gone silent')));
    pipeline(body ?? Readable.from([]), outgoing).catch(reject);
  });
}

export async function digestOfFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path)) hash.update(chunk);
  return `sha256:${hash.digest('hex')}`;
}
