import { createHash } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import http, { type IncomingMessage } from 'node:http';
import type { RequestOptions } from 'node:https';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { rootCertificates } from 'node:tls';
import { BerthError, messageOf } from '../errors/berth-error.ts';

const SILENCE_MAX_MS = 300_000;

/** Resolves once the answer's head has come, even if the server did not wait for the whole body. */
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

/** The API's HTTP side, as a build's token opens it. */
export interface Depot {
  download(path: string, file: string): Promise<void>;
  /** Resolves to the file's size. */
  upload(path: string, file: string): Promise<number>;
  post(path: string, json: unknown): Promise<void>;
}

/** `urls` are replicas of the API. The first that answers is used, or for a file, the first that has it. */
export function createDepot(urls: readonly string[], token: string, clusterCa?: string): Depot {
  // A URL may be that of a proxy with a public certificate.
  const ca = clusterCa ? [clusterCa, ...rootCertificates] : undefined;

  async function call(method: string, path: string, body?: () => Readable, bytes?: number): Promise<IncomingMessage> {
    const headers = { authorization: `Bearer ${token}`, ...(bytes && { 'content-length': bytes }) };
    let trouble = '';
    let missing: BerthError | undefined;
    for (const url of urls) {
      const response = await send(
        new URL(url + path),
        { method, headers, ca, agent: false, timeout: SILENCE_MAX_MS },
        body?.(),
      ).catch((error) => {
        trouble = messageOf(error);
      });
      if (response === undefined) continue;
      if (response.statusCode === 200) return response;
      const reason = (await text(response)).trim();
      if (response.statusCode !== 404) throw new BerthError('Aborted', reason);
      // Without a shared slug store, each replica has only what was sent to it.
      missing = new BerthError('NotFound', reason);
    }
    throw missing ?? new BerthError('Unavailable', `cannot reach the API: ${trouble}`);
  }

  return {
    download: async (path, file) => pipeline(await call('GET', path), createWriteStream(file)),
    async upload(path, file) {
      const { size } = await stat(file);
      await text(await call('PUT', path, () => createReadStream(file), size));
      return size;
    },
    async post(path, json) {
      await text(await call('POST', path, () => Readable.from([JSON.stringify(json)])));
    },
  };
}
