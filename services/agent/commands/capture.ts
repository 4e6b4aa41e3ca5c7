import { createHash } from 'node:crypto';
import type { NodeResult } from '../../../gen/berth/v1/operation_pb.ts';

export interface OutputSink {
  write(bytes: Uint8Array): void;
}

/** Keeps the start of a stream, and the size and digest of all of it. */
export interface OutputHead extends OutputSink {
  summary(): Pick<NodeResult, 'output' | 'outputSize' | 'outputDigest'>;
}

export function createHead(limitBytes: number): OutputHead {
  const parts: Uint8Array[] = [];
  const hash = createHash('sha256');
  let size = 0;
  return {
    write(bytes) {
      if (size < limitBytes) parts.push(bytes.subarray(0, limitBytes - size));
      size += bytes.length;
      hash.update(bytes);
    },
    summary: () => ({
      output: Buffer.concat(parts),
      outputSize: BigInt(size),
      outputDigest: size === 0 ? '' : hash.copy().digest('base64url').slice(0, 22),
    }),
  };
}

/** Keeps the end of a stream. */
export function createTail(limitBytes: number): OutputSink & { bytes(): Uint8Array } {
  const lastOf = (bytes: Uint8Array): Uint8Array => bytes.subarray(Math.max(0, bytes.length - limitBytes));
  let kept: Uint8Array = new Uint8Array();
  return {
    write(bytes) {
      kept = lastOf(Buffer.concat([kept, lastOf(bytes)]));
    },
    bytes: () => kept,
  };
}
