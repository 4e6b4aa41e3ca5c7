import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { text as readText } from 'node:stream/consumers';
import { createScope, sleep } from '../../basics/async/wait.ts';
import { BerthError, type ErrorCode, messageOf } from '../../basics/errors/berth-error.ts';
import { withoutFinalSlashes } from '../../basics/text/trim.ts';
import { createCredentialCache, decodeData, type KubeCredential } from './credentials.ts';
import type { KubeContext } from './kubeconfig.ts';

const SILENCE_MAX_MS = 30_000;
const THROTTLED_TRIES_MAX = 10;
const RETRY_AFTER_MAX_MS = 60_000;

const CODES: Readonly<Record<number, ErrorCode>> = {
  400: 'InvalidArgument',
  401: 'Unauthenticated',
  403: 'PermissionDenied',
  404: 'NotFound',
  409: 'Aborted',
  410: 'OutOfRange',
  422: 'InvalidArgument',
  429: 'ResourceExhausted',
};

interface KubeRequest {
  readonly body?: object;
  /** For PATCH. Default "merge". */
  readonly patch?: 'merge' | 'strategic-merge';
  readonly signal?: AbortSignal;
  /** The call fails once the server has sent nothing for this long. */
  readonly silenceMaxMs?: number;
}

type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

/** Every failure is a BerthError. After Unavailable, a write may have landed. */
export interface KubeClient {
  readonly server: string;
  call<Answer>(method: Method, path: string, request?: KubeRequest): Promise<Answer>;
  /** Streams a response's lines in batches. The first batch is empty, and shows that the call was accepted. */
  lines(path: string, request: KubeRequest): AsyncIterable<string[]>;
  close(): void;
}

/** Kubernetes' Status object, which is the body of a failed call and also how a watch reports failure. */
interface KubeStatus {
  readonly code: number;
  readonly message?: string;
  readonly details?: { readonly causes?: readonly { readonly reason?: string }[] };
}

export function failureOf({ code, message, details }: KubeStatus): BerthError {
  // A version that the server has not reached, as after a restore of its etcd, is as useless as an expired one.
  const isAhead = details?.causes?.some(({ reason }) => reason === 'ResourceVersionTooLarge');
  const errorCode = isAhead ? 'OutOfRange' : (CODES[code] ?? 'Unavailable');
  return new BerthError(errorCode, message || `the API server answered ${code}`);
}

function parseBody(body: string): KubeStatus | undefined {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** The few calls Berth makes are plain JSON. Kubernetes' generated client would add 70 MiB to the process. */
export function createKubeClient({ cluster, user }: KubeContext): KubeClient {
  const server = withoutFinalSlashes(cluster.server);
  const transport = server.startsWith('https:') ? https : http;
  const credentials = createCredentialCache(user);
  const closed = createScope();
  const agent = new transport.Agent({
    keepAlive: true,
    ca: decodeData(cluster['certificate-authority-data']),
    servername: cluster['tls-server-name'],
    rejectUnauthorized: cluster['insecure-skip-tls-verify'] !== true,
  });

  function unreachable(cause: unknown): BerthError {
    if (cause instanceof BerthError) return cause;
    return new BerthError('Unavailable', `cannot reach ${server}: ${messageOf(cause)}`, { cause });
  }

  function send(method: Method, path: string, request: KubeRequest, login: KubeCredential): Promise<IncomingMessage> {
    const { body, patch = 'merge', signal = closed.signal, silenceMaxMs = SILENCE_MAX_MS } = request;
    const { token, cert, key } = login;
    const headers = {
      accept: 'application/json',
      'user-agent': 'berth',
      'content-type': method === 'PATCH' ? `application/${patch}-patch+json` : 'application/json',
      ...(token && { authorization: `Bearer ${token}` }),
    };
    return new Promise((resolve, reject) => {
      closed.signal.throwIfAborted();
      const options = { method, agent, headers, cert, key, signal, timeout: silenceMaxMs };
      const sent = transport.request(server + path, options, resolve).on('error', reject);
      sent.on('timeout', () => sent.destroy(new Error(`no answer for ${silenceMaxMs / 1000} s`)));
      sent.end(body && JSON.stringify(body));
    });
  }

  async function open(method: Method, path: string, request: KubeRequest): Promise<IncomingMessage> {
    let renewed = false;
    for (let tries = 1; ; tries++) {
      const credential = await credentials.current();
      const response = await send(method, path, request, credential);
      const { statusCode: code = 0, headers } = response;
      if (code < 300) return response;
      const failure = failureOf({ ...parseBody(await readText(response)), code });
      const retryAfterMs = Number(headers['retry-after']) * 1000;
      if (code === 401 && !renewed) {
        renewed = true;
        credentials.reject(credential);
      } else if (code === 429 && retryAfterMs >= 0 && tries < THROTTLED_TRIES_MAX) {
        await sleep(Math.min(retryAfterMs, RETRY_AFTER_MAX_MS), request.signal ?? closed.signal);
      } else throw failure;
    }
  }

  return {
    server,
    async call(method, path, request = {}) {
      try {
        return JSON.parse(await readText(await open(method, path, request)));
      } catch (error) {
        throw unreachable(error);
      }
    },
    async *lines(path, request) {
      try {
        const response = await open('GET', path, request);
        yield [];
        let rest = '';
        for await (const chunk of response.setEncoding('utf8')) {
          const lines = (rest + chunk).split('\n');
          rest = lines.pop() ?? '';
          yield lines;
        }
      } catch (error) {
        throw unreachable(error);
      }
    },
    close() {
      closed.abort();
      agent.destroy();
    },
  };
}
