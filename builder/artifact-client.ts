import { createReadStream, createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { rootCertificates } from 'node:tls';
import { BerthError, hasCode, messageOf } from '../libs/basics/errors/berth-error.ts';
import { send } from '../libs/basics/net/http-transfer.ts';

/** An upload is answered only once several servers have flushed it. */
const SILENCE_MAX_MS = { download: 60_000, upload: 300_000 };

/** Fetches and stores a build's source, cache, slug and report over the API's HTTP port. */
export interface ArtifactClient {
  /** Fails as NotFound if no replica has the file. For an `optional` file, the first replica to answer decides. */
  download(path: string, file: string, options?: { optional: boolean }): Promise<void>;
  /** Resolves to the file's size. */
  upload(path: string, file: string): Promise<number>;
  post(path: string, json: unknown): Promise<void>;
}

interface Transfer {
  readonly body?: () => Readable;
  readonly bytes?: number;
  readonly optional?: boolean;
  readonly read?: (response: IncomingMessage) => Promise<unknown>;
}

/** `replicaUrls` are the API's replicas. A request that one cannot serve, or breaks off, goes to the next. */
export function createArtifactClient(
  replicaUrls: readonly string[],
  token: string,
  clusterCa?: string,
): ArtifactClient {
  // A URL may be that of a proxy with a public certificate.
  const ca = clusterCa ? [clusterCa, ...rootCertificates] : undefined;
  let urls = replicaUrls;

  async function call(method: string, path: string, { body, bytes, optional, read = text }: Transfer): Promise<void> {
    const headers = { authorization: `Bearer ${token}`, ...(bytes && { 'content-length': bytes }) };
    const options = { method, headers, ca, agent: false, timeout: SILENCE_MAX_MS[body ? 'upload' : 'download'] };
    let failure: BerthError | undefined;
    for (const url of urls) {
      try {
        const response = await send(new URL(url + path), options, body?.());
        const { statusCode = 0 } = response;
        if (statusCode === 200) return void (await read(response));
        const reason = (await text(response)).trim();
        throw new BerthError(statusCode === 404 ? 'NotFound' : statusCode < 500 ? 'Aborted' : 'Unavailable', reason);
      } catch (error) {
        if (hasCode(error, 'Aborted') || (optional && hasCode(error, 'NotFound'))) throw error;
        if (error instanceof BerthError) failure = error;
        else {
          failure ??= new BerthError('Unavailable', `the transfer with the API failed: ${messageOf(error)}`);
          // This replica is tried last from now on, or every request would wait for it again.
          urls = [...urls.filter((other) => other !== url), url];
        }
      }
    }
    throw failure;
  }

  return {
    download: (path, file, options) =>
      call('GET', path, { ...options, read: (response) => pipeline(response, createWriteStream(file)) }),
    async upload(path, file) {
      const { size } = await stat(file);
      await call('PUT', path, { body: () => createReadStream(file), bytes: size });
      return size;
    },
    post: (path, json) => call('POST', path, { body: () => Readable.from([JSON.stringify(json)]) }),
  };
}
