import { createHash, randomBytes } from 'node:crypto';
import { ZooKeeperNodeSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';

/** A request may be 1 MiB. This much of it is for values, and the rest for paths, ACLs and framing. */
export const REQUEST_VALUE_BYTES = 512 * 1024;
/** A listing may be 1 MiB too, which with these many folders is reached at 8 million keys. */
export const BUCKETS = Array.from({ length: 256 }, (_, index) => index.toString(16).padStart(2, '0'));

const digestOf = (content: string | Uint8Array): Buffer => createHash('sha256').update(content).digest();
const asName = (digest: Buffer): string => digest.subarray(0, 20).toString('base64url');

/** "bucket/name". It is a digest, since a key may be long and hold characters that a path may not. */
export function locationOf(key: string): string {
  const digest = digestOf(key);
  return `${digest.toString('hex', 31)}/${asName(digest)}`;
}

/** Identifies one state of the head. */
export const headDigestOf = (head: Uint8Array): string => asName(digestOf(head));

export const decodeNode = (data: Buffer) => fromBinary(ZooKeeperNodeSchema, data);

export interface EncodedNode {
  readonly data: Buffer;
  /** By location. They are the node's siblings, and are written before it. */
  readonly parts: ReadonlyMap<string, Buffer>;
}

export function encodeWhole(key: string, value: Uint8Array): EncodedNode {
  return { data: Buffer.from(toBinary(ZooKeeperNodeSchema, { key, value })), parts: new Map() };
}

/**
 * `headDigest` is that of the head which the commit expects. Once the head has moved, the commit cannot land, so a part
 * that no node names by then can be removed.
 */
export function encodeInParts(key: string, value: Uint8Array, headDigest: string): EncodedNode {
  const stem = `${locationOf(key)}.${headDigest}.${randomBytes(6).toString('hex')}`;
  const parts = new Map<string, Buffer>();
  for (let offset = 0; offset < value.length; offset += REQUEST_VALUE_BYTES) {
    parts.set(`${stem}.${parts.size}`, Buffer.from(value.subarray(offset, offset + REQUEST_VALUE_BYTES)));
  }
  return { data: Buffer.from(toBinary(ZooKeeperNodeSchema, { key, parts: [...parts.keys()] })), parts };
}

/** Undefined for the location of a key's own node. */
export function parsePart(location: string): { owner: string; headDigest: string } | undefined {
  const [owner = '', headDigest] = location.split('.');
  return headDigest === undefined ? undefined : { owner, headDigest };
}
