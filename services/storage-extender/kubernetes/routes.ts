import type { IncomingMessage, RequestListener } from 'node:http';
import { TLSSocket } from 'node:tls';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { BerthError, hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import type { DiskCache } from './disk-cache.ts';
import { provision } from './provisioning.ts';
import { describeLedger, formatMetrics } from './reports.ts';
import { filter, preempt, prioritize } from './scheduler-verbs.ts';

/** Without nodeCacheCapable, kube-scheduler sends every node whole. */
const BODY_MAX_BYTES = 256 * 1024 * 1024;
/** Together with the filter's own wait, this stays under kube-scheduler's timeout of 5 s. */
const LOAD_WAIT_MS = 3_000;
const PROVISIONING = /^\/apis\/scheduling\/([^/]+)\/persistentvolumeclaims\/([^/]+)$/;
const VERBS = new Map<string, (args: unknown, cache: DiskCache | undefined) => object>([
  ['/scheduler/predicates', filter],
  ['/scheduler/priorities', prioritize],
  ['/scheduler/preemption', preempt],
]);

type Answer = [status: number, body: string | object];

export interface RouteOptions {
  readonly log: Logger;
  readonly needsCertificate: boolean;
  readonly schedulerOnly: boolean;
  /** Resolves once the cluster has been read for the first time. */
  readonly loaded: Promise<unknown>;
  /** Undefined on a standby, and while the cache is loading or out of date. */
  cache(): DiskCache | undefined;
}

async function readJson(request: IncomingMessage): Promise<unknown> {
  const tooLarge = (): BerthError => new BerthError('InvalidArgument', 'it is larger than 256 MiB');
  if (Number(request.headers['content-length']) > BODY_MAX_BYTES) throw tooLarge();
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request) {
    bytes += chunk.length;
    if (bytes > BODY_MAX_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  try {
    return JSON.parse(Buffer.concat(chunks).toString());
  } catch {
    throw new BerthError('InvalidArgument', 'it is not JSON');
  }
}

/** The word "Insufficient" makes the driver have the pod scheduled again, so only a shortage may contain it. */
async function answerDriver(cache: DiskCache | undefined, key: string, node: string | null): Promise<Answer> {
  if (!node) return [500, 'the call names no nodeName'];
  if (cache === undefined) return [500, 'the storage extender is not ready'];
  try {
    return [200, await provision(cache, key, node)];
  } catch (error) {
    const message = messageOf(error);
    return [500, hasCode(error, 'ResourceExhausted') ? message : message.replaceAll('Insufficient', 'insufficient')];
  }
}

async function answer(request: IncomingMessage, options: RouteOptions): Promise<Answer> {
  const { method, socket } = request;
  const [path = '', query] = (request.url ?? '').split('?');
  const node = new URLSearchParams(query).get('nodeName');
  // The kubelet's probes have no certificate.
  if (path === '/healthz') return [200, 'ok'];
  if (path === '/readyz') return options.cache() ? [200, 'ok'] : [503, 'not leading, or not in touch with the cluster'];
  if (options.needsCertificate && !(socket instanceof TLSSocket && socket.authorized)) {
    return [401, 'a client certificate is required'];
  }

  const verb = VERBS.get(path);
  const [, namespace, name] = PROVISIONING.exec(path) ?? [];
  if ((verb || name) && method !== 'POST') return [405, 'use POST'];
  if (name && options.schedulerOnly) return [500, 'this replica runs with --scheduler-only; ask one that does not'];
  if (name) return answerDriver(options.cache(), `${namespace}/${name}`, node);
  if (verb) {
    // A refused pod may wait five minutes, whereas a replica that needs no lease is ready in moments.
    if (options.schedulerOnly) await settlesWithin(LOAD_WAIT_MS, options.loaded);
    try {
      return [200, await verb(await readJson(request), options.cache())];
    } catch (error) {
      if (!hasCode(error, 'InvalidArgument')) throw error;
      return [verb === filter ? 200 : 400, { Error: `the request cannot be read: ${error.message}` }];
    }
  }
  const cache = options.cache();
  if (path === '/version') return [200, `berth ${packageVersion()}`];
  if (path === '/metrics') return [200, cache ? formatMetrics(cache) : ''];
  if (path === '/cache') return cache ? [200, describeLedger(cache, node)] : [503, 'the storage extender is not ready'];
  return [404, path === '/scheduler/bind' ? 'leave bindVerb unset' : 'no such route'];
}

export function createRoutes(options: RouteOptions): RequestListener {
  return async (request, response) => {
    const [status, body] = await answer(request, options).catch((error): Answer => {
      if (hasCode(error, 'InvalidArgument')) return [400, error.message];
      options.log.error({ err: error }, 'cannot answer a request');
      return [500, 'internal error'];
    });
    const isText = typeof body === 'string';
    response.writeHead(status, { 'content-type': isText ? 'text/plain; charset=utf-8' : 'application/json' });
    response.end(isText ? body : JSON.stringify(body));
  };
}
