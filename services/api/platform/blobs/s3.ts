import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { AwsV4Signer } from 'aws4fetch';
import { ExponentialBackoff, handleWhen, retry } from 'cockatiel';
import { BerthError, hasCode, messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { send } from '../../../../libs/basics/net/http-transfer.ts';
import { type BlobStore, digestIn } from './blob-store.ts';

const IDLE_TIMEOUT_MS = 60_000;
const RETRIES_MAX = 8;
/** About 15 s in all, with jitter. A pod waits 30 s for its slug. */
const BACKOFF = { initialDelay: 100, maxDelay: 4_000 };
/** The failures that S3's own clients retry. */
const TRANSIENT_STATUSES = [408, 429, 500, 502, 503, 504];
const TRANSIENT_CODES = ['RequestTimeout', 'OperationAborted', 'IncompleteBody'];

interface Upload {
  readonly file: string;
  readonly digest: string | undefined;
}

function unreachable(cause: unknown): never {
  throw new BerthError('Unavailable', `cannot reach the slug store: ${messageOf(cause)}`, { cause });
}

/** A regular expression is enough: S3's responses are flat, and Berth's keys need no escaping. */
function textOf(xml: string, element: string): string | undefined {
  return new RegExp(`<${element}>([^<]*)</${element}>`).exec(xml)?.[1];
}

/** `url` is "https://HOST/BUCKET/PREFIX". Credentials and the region come from the usual AWS variables. */
export function openS3Store(url: string, environment: NodeJS.ProcessEnv, backoff = BACKOFF): BlobStore {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = environment;
  if (!accessKeyId || !secretAccessKey) refuse('a slug store on S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY');
  const { AWS_SESSION_TOKEN: sessionToken, AWS_REGION: region = 'us-east-1' } = environment;
  const identity = { accessKeyId, secretAccessKey, sessionToken, region, service: 's3' };
  const { origin, pathname } = new URL(url);
  const [, bucket, ...folders] = pathname.split('/');
  const prefix = folders.map((folder) => `${folder}/`).join('');

  /** Undefined when there is no such key. */
  async function callOnce(method: string, path: string, upload?: Upload): Promise<IncomingMessage | undefined> {
    const signed = await new AwsV4Signer({
      ...identity,
      method,
      url: `${origin}/${bucket}${path}`,
      // S3 then refuses a file that was damaged on this disk or on the way.
      headers: upload?.digest ? { 'x-amz-content-sha256': upload.digest.slice('sha256:'.length) } : {},
    }).sign();
    const headers = {
      ...Object.fromEntries(signed.headers),
      ...(upload && { 'content-length': (await stat(upload.file)).size }),
    };
    const body = upload && createReadStream(upload.file);
    try {
      const response = await send(signed.url, { method, headers, timeout: IDLE_TIMEOUT_MS }, body).catch(unreachable);
      const { statusCode = 0 } = response;
      if (statusCode < 300) return response;
      const code = textOf(await text(response).catch(unreachable), 'Code') ?? '';
      if (statusCode === 404 && method !== 'PUT' && code !== 'NoSuchBucket') return undefined;
      const isTransient = TRANSIENT_STATUSES.includes(statusCode) || TRANSIENT_CODES.includes(code);
      const message = `the slug store answered ${statusCode} ${code}`.trim();
      throw new BerthError(isTransient ? 'Unavailable' : 'FailedPrecondition', message);
    } finally {
      body?.destroy();
    }
  }

  // Every call is safe to repeat: a content key always gets the same bytes, and any version of a cache will do.
  const unavailable = handleWhen((error) => hasCode(error, 'Unavailable'));
  const policy = retry(unavailable, { maxAttempts: RETRIES_MAX, backoff: new ExponentialBackoff(backoff) });
  const call: typeof callOnce = (...request) => policy.execute(() => callOnce(...request));

  return {
    put: async (key, file) => void (await call('PUT', `/${prefix}${key}`, { file, digest: digestIn(key) }))?.resume(),
    get: (key) => call('GET', `/${prefix}${key}`),
    has: async (key) => (await call('HEAD', `/${prefix}${key}`))?.resume() !== undefined,
    remove: async (key) => void (await call('DELETE', `/${prefix}${key}`))?.resume(),
    async *list() {
      for (let after: string | undefined = ''; after !== undefined; ) {
        const query = new URLSearchParams({ 'list-type': '2', prefix });
        if (after) query.set('start-after', after);
        const xml: string = await policy.execute(async () => {
          const response = await callOnce('GET', `?${query}`);
          return response ? text(response).catch(unreachable) : '';
        });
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
