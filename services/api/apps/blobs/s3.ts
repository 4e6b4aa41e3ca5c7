import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { AwsV4Signer } from 'aws4fetch';
import { send } from '../../../../libs/build/transfer.ts';
import { BerthError, messageOf } from '../../../../libs/errors/berth-error.ts';
import type { BlobStore } from './blob-store.ts';

const SILENCE_MAX_MS = 60_000;

/** S3's answers are flat, and Berth's keys need no escaping. */
function textOf(xml: string, element: string): string | undefined {
  return new RegExp(`<${element}>([^<]*)</${element}>`).exec(xml)?.[1];
}

/** `url` is "https://HOST/BUCKET/PREFIX". Credentials and the region come from the usual AWS variables. */
export function openS3Store(url: string, environment: NodeJS.ProcessEnv): BlobStore {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = environment;
  if (!accessKeyId || !secretAccessKey) {
    throw new BerthError('FailedPrecondition', 'a slug store on S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY');
  }
  const { AWS_SESSION_TOKEN: sessionToken, AWS_REGION: region = 'us-east-1' } = environment;
  const { origin, pathname } = new URL(url);
  const [, bucket, ...folders] = pathname.split('/');
  const prefix = folders.map((folder) => `${folder}/`).join('');

  /** Undefined when there is no such key. */
  async function call(method: string, path: string, file?: string): Promise<IncomingMessage | undefined> {
    const identity = { accessKeyId: accessKeyId ?? '', secretAccessKey: secretAccessKey ?? '', sessionToken, region };
    const signed = await new AwsV4Signer({
      ...identity,
      service: 's3',
      method,
      url: `${origin}/${bucket}${path}`,
    }).sign();
    const headers = {
      ...Object.fromEntries(signed.headers),
      ...(file && { 'content-length': (await stat(file)).size }),
    };
    const body = file ? createReadStream(file) : undefined;
    const response = await send(signed.url, { method, headers, timeout: SILENCE_MAX_MS }, body).catch((cause) => {
      throw new BerthError('Unavailable', `cannot reach the slug store: ${messageOf(cause)}`, { cause });
    });
    const { statusCode = 0 } = response;
    if (statusCode < 300) return response;
    const code = textOf(await text(response), 'Code');
    if (statusCode === 404 && method !== 'PUT' && code !== 'NoSuchBucket') return undefined;
    throw new BerthError('Unavailable', `the slug store answered ${statusCode} ${code ?? ''}`.trim());
  }

  return {
    put: async (key, file) => void (await call('PUT', `/${prefix}${key}`, file))?.resume(),
    get: (key) => call('GET', `/${prefix}${key}`),
    has: async (key) => (await call('HEAD', `/${prefix}${key}`))?.resume() !== undefined,
    remove: async (key) => void (await call('DELETE', `/${prefix}${key}`))?.resume(),
    async *list() {
      for (let after: string | undefined = ''; after !== undefined; ) {
        const query: URLSearchParams = new URLSearchParams({
          'list-type': '2',
          prefix,
          ...(after && { 'start-after': after }),
        });
        const response = await call('GET', `?${query}`);
        const xml: string = response ? await text(response) : '';
        const entries = xml.split('<Contents>').slice(1);
        for (const entry of entries) {
          const modifiedMs = Date.parse(textOf(entry, 'LastModified') ?? '');
          yield { key: (textOf(entry, 'Key') ?? '').slice(prefix.length), modifiedMs };
        }
        after = textOf(xml, 'IsTruncated') === 'true' ? textOf(entries.at(-1) ?? '', 'Key') : undefined;
      }
    },
  };
}
