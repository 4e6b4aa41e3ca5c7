import { createHash } from 'node:crypto';
import { invalid, refuse } from '../../basics/errors/berth-error.ts';

const FORMAT_VERSION = 1;
const FORM = /^berth(\d+)\.([\w-]+)\.([\da-f]{8})$/;

/** Everything a machine needs to find a cluster, verify it and be admitted. */
export interface JoinToken {
  /** The API's addresses, with commas between. */
  readonly addresses: string;
  /** The fingerprint of the cluster's CA. */
  readonly fingerprint: string;
  /** "id:secret", as the API takes it. */
  readonly bearer: string;
}

const checksumOf = (body: string): string => createHash('sha256').update(body).digest('hex').slice(0, 8);

/** One word that needs no quoting in a shell. */
export function formatJoinToken({ addresses, fingerprint, bearer }: JoinToken): string {
  const pin = Buffer.from(fingerprint.replace('sha256:', ''), 'hex');
  const body = Buffer.concat([pin, Buffer.from(`${bearer} ${addresses}`)]).toString('base64url');
  return `berth${FORMAT_VERSION}.${body}.${checksumOf(body)}`;
}

export const looksLikeJoinToken = (text: string): boolean => /^\s*berth\d+\./.test(text);

/** White space is ignored, since terminals and mail wrap long lines. No error quotes the token. */
export function parseJoinToken(text: string): JoinToken {
  if (!looksLikeJoinToken(text)) invalid('that is not a join token; "berth token create --join" makes one');
  const [, version, body = '', checksum] = FORM.exec(text.replace(/\s/g, '')) ?? [];
  if (Number(version) > FORMAT_VERSION) refuse('the join token is from a newer Berth; upgrade this machine');
  const bytes = Buffer.from(body, 'base64url');
  const [, bearer, addresses] = /^([!-~]+) ([!-~]+)$/.exec(bytes.subarray(32).toString()) ?? [];
  if (Number(version) !== FORMAT_VERSION || checksum !== checksumOf(body) || !bearer || !addresses) {
    invalid('the join token is mistyped or cut short; copy it again');
  }
  return { addresses, fingerprint: `sha256:${bytes.toString('hex', 0, 32)}`, bearer };
}

/** The id that "berth token list" shows. It is not secret. */
export const idOfJoinToken = ({ bearer }: JoinToken): string => bearer.split(':')[0] ?? '';
