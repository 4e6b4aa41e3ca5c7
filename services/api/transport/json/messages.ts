import type { IncomingMessage } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { type DescMessage, fromJson, type JsonValue, type Message, toJson } from '@bufbuild/protobuf';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { AnyInit } from '../../../../libs/transport/rpc/wire.ts';
import { bodyOf } from '../http/bodies.ts';

const BODY_LIMIT = { what: 'the request', maxBytes: 8 * 1024 * 1024 };
const DEPTH_MAX = 64;
const CAUSE_MAX_LENGTH = 300;

function invalid(what: string, cause: unknown): BerthError {
  return new BerthError('InvalidArgument', `${what}: ${messageOf(cause).slice(0, CAUSE_MAX_LENGTH)}`, { cause });
}

/** Runs before JSON.parse, which would build every level before the depth could be checked. */
function checkDepth(text: string): void {
  let depth = 0;
  let inString = false;
  for (let index = 0; index < text.length; index++) {
    const character = text[index];
    if (character === '"') inString = !inString;
    else if (inString) index += character === '\\' ? 1 : 0;
    else if (character === '}' || character === ']') depth--;
    else if ((character === '{' || character === '[') && ++depth > DEPTH_MAX) {
      throw new Error(`it is nested more than ${DEPTH_MAX} deep`);
    }
  }
}

/** An empty body is an empty message. */
export async function readJson(request: IncomingMessage): Promise<JsonValue> {
  const bytes = await buffer(bodyOf(request, BODY_LIMIT));
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    checkDepth(text);
    return JSON.parse(text.trim() || '{}');
  } catch (cause) {
    throw invalid('cannot read the request as JSON', cause);
  }
}

export function decodeRequest(schema: DescMessage, json: JsonValue): Message {
  try {
    return fromJson(schema, json);
  } catch (cause) {
    throw invalid(`the request is no ${schema.name}`, cause);
  }
}

/** A handler may leave fields out at any depth. Encoding and decoding gives the message that a gRPC client gets. */
export function encodeResponse(schema: DescMessage, response: unknown): JsonValue {
  return toJson(schema, fromBinary(schema, toBinary(schema, response as AnyInit)));
}
