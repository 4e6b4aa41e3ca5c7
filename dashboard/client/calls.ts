import {
  create,
  type DescMessage,
  type DescMethod,
  fromJson,
  type JsonValue,
  type MessageInitShape,
  type MessageShape,
  toJson,
} from '@bufbuild/protobuf';
import { BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import { fromJsonError, type JsonError } from '../../libs/basics/errors/json-error.ts';
import { bearerFor } from './bearer.ts';
import { session, setSession } from './session.ts';

const CALL_TIMEOUT_MS = 30_000;

export type Method<In extends DescMessage, Out extends DescMessage> = DescMethod & { input: In; output: Out };

export const nameOf = (method: DescMethod): string => `${method.parent.typeName}/${method.name}`;

export function encode<In extends DescMessage>(schema: In, request: MessageInitShape<In>): JsonValue {
  return toJson(schema, create(schema, request));
}

/** Unknown fields are ignored, since a page may stay open while the server is upgraded. */
export function decode<Out extends DescMessage>(schema: Out, json: JsonValue): MessageShape<Out> {
  return fromJson(schema, json, { ignoreUnknownFields: true });
}

/** Whether trying again may help. */
export function isTransient(error: unknown): boolean {
  return hasCode(error, 'Unavailable', 'DeadlineExceeded', 'Cancelled', 'Aborted', 'ResourceExhausted', 'Internal');
}

export function unreachable(cause?: unknown): BerthError {
  return cause instanceof BerthError ? cause : new BerthError('Unavailable', 'Berth cannot be reached', { cause });
}

/** Also signs out if the error says that the session's token no longer works. */
export function readError(json: JsonError, token: string): BerthError {
  const error = fromJsonError(json);
  if (error.code === 'Unauthenticated' && token === session.get().token) {
    setSession({ token: '', notice: 'Your session has ended.' });
  }
  return error;
}

export async function post(path: string, body: unknown, token: string, signal: AbortSignal): Promise<Response> {
  const headers = { authorization: `Bearer ${await bearerFor(token, signal)}`, 'content-type': 'application/json' };
  const json = JSON.stringify(body);
  const response = await fetch(path, { method: 'POST', body: json, headers, signal, credentials: 'omit' });
  if (response.ok) return response;
  throw readError((await response.json()).error, token);
}

/** Fails with a BerthError. */
export async function call<In extends DescMessage, Out extends DescMessage>(
  method: Method<In, Out>,
  request: MessageInitShape<In>,
  { token = session.get().token } = {},
): Promise<MessageShape<Out>> {
  try {
    const body = encode<In>(method.input, request);
    const response = await post(nameOf(method), body, token, AbortSignal.timeout(CALL_TIMEOUT_MS));
    return decode<Out>(method.output, await response.json());
  } catch (error) {
    throw unreachable(error);
  }
}
