import type { IncomingMessage, RequestListener } from 'node:http';
import { isLoopback } from '../../libs/basics/net/address.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import { secretMatcher } from '../../libs/transport/trust/secret-matcher.ts';

export interface Readiness {
  /** One of a fixed set, since any caller may read it. */
  readonly state: 'ready' | 'starting' | 'draining' | 'not ready';
  /** These may name users' objects. */
  readonly details: readonly string[];
}

interface EndpointOptions {
  /** If empty, only callers on loopback are trusted. */
  readonly token: string;
  readonly log: Logger;
  /** The problems that are known without making any call. */
  problems(): readonly string[];
  readiness(): Promise<Readiness>;
}

type HttpAnswer = readonly [status: number, body: string, headers?: Record<string, string>];

const linesOf = (lines: readonly string[]): string => lines.map((line) => `${line.replace(/\s+/g, ' ')}\n`).join('');

function isTrusted({ socket, headers }: IncomingMessage, token: string): boolean {
  if (token === '') return isLoopback(socket.remoteAddress?.replace(/^::ffff:/, '') ?? '');
  return secretMatcher(token)(/^Bearer (.+)$/i.exec(headers.authorization ?? '')?.[1] ?? '');
}

async function answer(request: IncomingMessage, options: EndpointOptions): Promise<HttpAnswer> {
  if (request.method !== 'GET' && request.method !== 'HEAD') return [405, 'use GET\n', { allow: 'GET, HEAD' }];
  const trusted = isTrusted(request, options.token);
  switch (request.url?.split('?')[0]) {
    case '/healthz':
      // Each service restarts its own failed work, so a process that answers has nothing to gain from a restart.
      return [200, linesOf(['alive', ...(trusted ? options.problems() : [])])];
    case '/readyz': {
      const { state, details } = await options.readiness();
      return [state === 'ready' ? 200 : 503, linesOf([state, ...(trusted ? details : [])])];
    }
    case '/metrics': {
      if (!trusted) return [401, "send this process's --monitor-token\n", { 'www-authenticate': 'Bearer' }];
      const { scrape, CONTENT_TYPE } = await import('../../libs/basics/metrics/exposition.ts');
      return [200, await scrape(), { 'content-type': CONTENT_TYPE }];
    }
    default:
      return [404, 'there are /healthz, /readyz and /metrics\n'];
  }
}

/** Any caller may learn whether the process is alive and ready. Only trusted callers get reasons and metrics. */
export function createEndpoints(options: EndpointOptions): RequestListener {
  return async (request, response) => {
    const [status, body, headers] = await answer(request, options).catch((err): HttpAnswer => {
      options.log.error({ err }, 'could not answer a probe or a scrape');
      return [500, 'failed; see the log\n'];
    });
    const plainText = { 'content-type': 'text/plain; charset=utf-8', 'x-content-type-options': 'nosniff' };
    response.writeHead(status, { ...plainText, ...headers }).end(body);
  };
}
