import { lookup } from 'node:dns/promises';
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import type { LookupFunction } from 'node:net';
import { AwsV4Signer } from 'aws4fetch';
import { sleep } from '../../basics/async/wait.ts';
import { errnoOf, messageOf, refuse } from '../../basics/errors/berth-error.ts';
import { type Access, LIST_MAX, type RepositoryFiles } from './access.ts';
import { faultOf, RepositoryError } from './faults.ts';
import { type BucketLocation, hostOf, isPublicAddress } from './location.ts';

const TIMEOUT_MS = 10_000;
const TRIES = 3;
const RETRY_MS = 500;
const BODY_MAX_BYTES = 4 * 2 ** 20;
/** A request that is signed for one region is redirected when it comes here for a bucket in another. */
const AWS_GLOBAL = 'https://s3.amazonaws.com';

interface Reply {
  readonly status: number;
  readonly body: string;
  /** The bucket's, if the server names it. */
  readonly region: string | undefined;
}

const elementOf = (xml: string, name: string): string | undefined =>
  new RegExp(`<${name}>([^<]*)</${name}>`).exec(xml)?.[1];

async function readReply(response: IncomingMessage): Promise<Reply> {
  let body = '';
  for await (const text of response.setEncoding('utf8')) {
    body += text;
    if (body.length > BODY_MAX_BYTES) throw new Error('its answer is too long');
  }
  const region = String(response.headers['x-amz-bucket-region'] ?? elementOf(body, 'Region') ?? '');
  return { status: response.statusCode ?? 0, body, region: /^[\w-]+$/.test(region) ? region : undefined };
}

/** restic makes a missing bucket, and tells an absent repository from a refusal badly. So Berth asks the server first. */
export function bucketFiles(access: Access, target: BucketLocation): RepositoryFiles {
  const { accessKeyId, secretAccessKey, sessionToken, certificate } = access.credentials;
  const prefix = `${target.prefix && `${target.prefix}/`}${access.path}/`;
  let region = access.credentials.region || 'us-east-1';
  // Without keys, restic would use the machine's own cloud identity.
  if (!accessKeyId || !secretAccessKey) refuse('a bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY');

  /** Gives the connection the very addresses that were checked. */
  async function publicLookup(host: string): Promise<LookupFunction> {
    const [first, ...rest] = await lookup(host, { all: true });
    if (!first || ![first, ...rest].every(({ address }) => isPublicAddress(address))) {
      refuse(`${host} is not at a public address, and the namespace's plan does not list this target`);
    }
    return (_host, { all }, done) => (all ? done(null, [first, ...rest]) : done(null, first.address, first.family));
  }

  async function exchange(method: string, path: string): Promise<Reply> {
    const endpoint = target.endpoint === AWS_GLOBAL ? `https://s3.${region}.amazonaws.com` : target.endpoint;
    const keys = { accessKeyId, secretAccessKey, sessionToken: sessionToken || undefined };
    const unsigned = { method, url: `${endpoint}/${target.bucket}/${path}`, service: 's3', region, ...keys };
    const { url, headers } = await new AwsV4Signer(unsigned).sign();
    const options = {
      method,
      headers: Object.fromEntries(headers),
      ca: certificate || undefined,
      lookup: access.publicOnly ? await publicLookup(hostOf({ ...target, endpoint })) : undefined,
      agent: false,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    };
    const request = url.protocol === 'https:' ? httpsRequest : httpRequest;
    return readReply(await new Promise((resolve, reject) => request(url, options, resolve).on('error', reject).end()));
  }

  function unanswered(error: unknown): RepositoryError {
    if (errnoOf(error) === 'FailedPrecondition') throw error;
    const why = errnoOf(error) === 'ABORT_ERR' ? `no answer in ${TIMEOUT_MS / 1_000} s` : messageOf(error);
    return new RepositoryError(access, 'unreachable', why || errnoOf(error));
  }

  function refusalOf({ status, body }: Reply): RepositoryError {
    const said = [status, elementOf(body, 'Code'), elementOf(body, 'Message')].filter(Boolean).join(' ');
    const named = (['keys', 'bucket', 'full'] as const).find((fault) => fault === faultOf(said));
    return new RepositoryError(access, named ?? (status === 401 || status === 403 ? 'keys' : 'unreachable'), said);
  }

  async function send(method: string, path: string): Promise<string> {
    for (let tries = 1; ; tries++) {
      const reply = await exchange(method, path).catch(unanswered);
      if (reply instanceof Error) {
        if (tries === TRIES) throw reply;
      } else if (reply.status < 300) return reply.body;
      else if (tries < TRIES && reply.region && reply.region !== region) region = reply.region;
      else if (tries === TRIES || (reply.status < 500 && reply.status !== 429)) throw refusalOf(reply);
      await sleep(RETRY_MS * tries);
    }
  }

  return {
    async list(name) {
      const start = `${prefix}${name}${name === 'config' ? '' : '/'}`;
      const listing = await send('GET', `?list-type=2&max-keys=${LIST_MAX}&prefix=${encodeURIComponent(start)}`);
      // Any web server answers 200, and its page must not pass for an empty bucket.
      if (!listing.includes('<ListBucketResult'))
        throw new RepositoryError(access, 'unreachable', 'it is no S3 server');
      const paths = [...listing.matchAll(/<Key>([^<]*)<\/Key>/g)].map(([, key = '']) => key.slice(prefix.length));
      return paths.filter((path) => (name === 'config' ? path === name : !path.endsWith('/')));
    },
    remove: async (path) => void (await send('DELETE', `${prefix}${path}`)),
  };
}
