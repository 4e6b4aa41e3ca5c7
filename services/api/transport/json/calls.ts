import { once } from 'node:events';
import type { JsonValue } from '@bufbuild/protobuf';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { toJsonError } from '../../../../libs/basics/errors/json-error.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { requireOwnHost, requireOwnOrigin } from '../http/origin-checks.ts';
import { type Exchange, reply, STATUS_BY_CODE } from '../http/server.ts';
import { decodeRequest, encodeResponse, readJson } from './messages.ts';
import type { PublicCall, PublicCalls } from './public-calls.ts';

const JSON_LINES = { 'content-type': 'application/x-ndjson', 'x-accel-buffering': 'no' };
const BUNDLED_CALLS_MAX = 16;
const HEARTBEAT_MS = 5_000;

export interface JsonApi {
  readonly calls: PublicCalls;
  readonly log: Logger;
  /** Where users are told to find this port. */
  url(): string;
}

/** Ignores a Basic password, since a browser remembers one and would send it for any page. */
function bearerOf({ request, token }: Exchange): string {
  return /^bearer /i.test(request.headers.authorization ?? '') ? token : '';
}

/** Resolves when the client is ready for more. */
async function writeLine({ response, signal, markEndless }: Exchange, line: object): Promise<void> {
  signal.throwIfAborted();
  markEndless();
  if (!response.headersSent) response.writeHead(200, JSON_LINES);
  if (!response.write(`${JSON.stringify(line)}\n`)) await once(response, 'drain', { signal });
}

/** The request is read only once the caller is known. */
async function* resultsOf(
  { method, authenticate, handle }: PublicCall,
  exchange: Exchange,
  read: () => JsonValue | Promise<JsonValue>,
): AsyncIterable<JsonValue> {
  const { peer, signal } = exchange;
  const caller = await authenticate(bearerOf(exchange), { method, peer });
  const answer = handle(decodeRequest(method.input, await read()), { caller, peer, signal });
  const responses = method.methodKind === 'unary' ? [await answer] : (answer as AsyncIterable<unknown>);
  for await (const response of responses) yield encodeResponse(method.output, response);
}

function asBerthError({ log }: JsonApi, err: unknown): BerthError {
  if (err instanceof BerthError) return err;
  log.error({ err }, 'a call over HTTP failed');
  return new BerthError('Internal', "internal error; see the API's log");
}

/** Runs `work`. An error becomes the whole response, or the last line of a response that has begun. */
async function answer(api: JsonApi, exchange: Exchange, work: () => Promise<void>): Promise<void> {
  const { request, response, signal } = exchange;
  response.setHeader('cache-control', 'no-store');
  try {
    requireOwnHost(request, api.url());
    requireOwnOrigin(request, api.url());
    await work();
    response.end();
  } catch (thrown) {
    if (signal.aborted) return;
    const error = asBerthError(api, thrown);
    const body = { error: toJsonError(error) };
    if (response.headersSent) return void response.end(`${JSON.stringify(body)}\n`);
    if (error.code === 'Unauthenticated') response.setHeader('www-authenticate', 'Bearer realm="Berth"');
    request.resume();
    reply(response, body, STATUS_BY_CODE[error.code] ?? 500);
  }
}

export function serveCall(api: JsonApi, exchange: Exchange): Promise<void> {
  return answer(api, exchange, async () => {
    const call = api.calls.find(exchange.params.method ?? '');
    for await (const result of resultsOf(call, exchange, () => readJson(exchange.request))) {
      if (call.method.methodKind === 'unary') reply(exchange.response, result as object);
      else await writeLine(exchange, { result });
    }
  });
}

function readBundle(json: JsonValue): { method: string; request?: JsonValue }[] {
  const valid = Array.isArray(json) && json.every((each) => typeof Object(each).method === 'string');
  if (valid && json.length > 0 && json.length <= BUNDLED_CALLS_MAX) return json as { method: string }[];
  throw new BerthError('InvalidArgument', `send a list of 1 to ${BUNDLED_CALLS_MAX} {"method": …, "request": …}`);
}

/** Several calls on one connection, since a browser opens only six. Each is authenticated and authorized by itself. */
export function serveBundle(api: JsonApi, exchange: Exchange): Promise<void> {
  return answer(api, exchange, async () => {
    const { response, signal } = exchange;
    // Borrows one method's authenticator, so that a refusal is audited.
    const { method, authenticate } = api.calls.find('berth.v1.TokenService/GetIdentity');
    await authenticate(bearerOf(exchange), { method, peer: exchange.peer });
    const bundle = readBundle(await readJson(exchange.request));
    response.setMaxListeners(2 * BUNDLED_CALLS_MAX);
    await writeLine(exchange, {});
    const heartbeat = setInterval(() => response.writableNeedDrain || response.write('{}\n'), HEARTBEAT_MS);
    const running = bundle.map(async ({ method, request = {} }, call) => {
      try {
        for await (const result of resultsOf(api.calls.find(method), exchange, () => request)) {
          await writeLine(exchange, { call, result });
        }
        await writeLine(exchange, { call, end: true });
      } catch (error) {
        if (!signal.aborted) await writeLine(exchange, { call, error: toJsonError(asBerthError(api, error)) });
      }
    });
    await Promise.allSettled(running);
    clearInterval(heartbeat);
  });
}
