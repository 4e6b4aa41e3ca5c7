import type { IncomingMessage } from 'node:http';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { describeBytes } from '../../../../libs/model/resources/quantity.ts';

export interface BodyLimit {
  /** As in "the push". */
  readonly what: string;
  readonly maxBytes: number;
}

function tooLarge({ what, maxBytes }: BodyLimit): BerthError {
  return new BerthError('OutOfRange', `${what} is larger than the limit of ${describeBytes(maxBytes)}`);
}

export async function* limited(chunks: AsyncIterable<Uint8Array>, limit: BodyLimit): AsyncIterable<Uint8Array> {
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > limit.maxBytes) throw tooLarge(limit);
    yield chunk;
  }
}

/** A reader that stops early leaves the connection open, so that a refusal can still be sent. */
export function bodyOf(request: IncomingMessage, limit: BodyLimit): AsyncIterable<Uint8Array> {
  if (Number(request.headers['content-length']) > limit.maxBytes) throw tooLarge(limit);
  return limited(request.iterator({ destroyOnReturn: false }), limit);
}

export function parseJson(text: string, what: string): Record<string, unknown> {
  try {
    return { ...JSON.parse(text) };
  } catch (cause) {
    throw new BerthError('InvalidArgument', `${what} is not JSON`, { cause });
  }
}
