import { BerthError, type ErrorCode } from '../../basics/errors/berth-error.ts';
import { printable } from '../../basics/text/wording.ts';
import type { Access } from './access.ts';
import { formatLocation, locationBelow } from './location.ts';

const DETAIL_MAX_LENGTH = 400;

interface Description {
  readonly code?: ErrorCode;
  /** What restic, or an S3 server, says of it. */
  readonly pattern: RegExp;
  /** "@" stands for the repository. */
  readonly summary: string;
}

/** The first that matches is the cause. */
const FAULTS = {
  locked: { pattern: /is already locked/, summary: '@ is in use by another restic' },
  passphrase: { pattern: /wrong password or no key found/, summary: 'wrong passphrase for @' },
  // The programs that start restic, and its temporary files. Their errors read like a repository's.
  local: {
    pattern: /(^|; )(setpriv|ionice|nice|unshare|confine|mkdir|u?mount|pivot_root): |restic-temp-pack/,
    summary: 'restic cannot run on this machine, through no fault of @',
  },
  full: {
    code: 'ResourceExhausted',
    pattern:
      /no space left|quota exceeded|QuotaExceeded|StorageFull|InsufficientStorage|minimum free|no (free|writable) volumes/i,
    summary: 'the target of @ is full',
  },
  keys: {
    pattern:
      /Access ?Denied|InvalidAccessKeyId|SignatureDoesNotMatch|(Expired|Invalid)Token|Access Key Id|signature we calculated/i,
    summary: 'the keys for @ were refused',
  },
  bucket: { pattern: /NoSuchBucket|bucket does not exist/, summary: 'there is no such bucket for @' },
  denied: { pattern: /permission denied|read-only file system|EACCES|EROFS/, summary: 'access to @ is denied' },
  unreachable: {
    pattern: /dial tcp|connection (refused|reset)|no such host|i\/o timeout|x509:|tls:/,
    summary: 'cannot reach @',
  },
  damaged: {
    code: 'DataLoss',
    pattern:
      /damaged|ciphertext|invalid data|not found in|does not (exist|match)|no such file|too (short|small)|EOF|invalid character|unexpected end/,
    summary: '@ is damaged; see "restic check"',
  },
  other: { pattern: /^/, summary: 'restic failed on @' },
} satisfies Record<string, Description>;

export type Fault = keyof typeof FAULTS;

export class RepositoryError extends BerthError {
  readonly fault: Fault;
  /** What restic or the server said, without credentials. */
  readonly detail: string;

  constructor(access: Access, fault: Fault, detail = '') {
    const { code = 'FailedPrecondition', summary }: Description = FAULTS[fault];
    const shown = fault === 'passphrase' ? '' : scrub(access, detail);
    super(code, `${summary.replace('@', () => nameOf(access))}${shown && `: ${shown}`}`);
    this.fault = fault;
    this.detail = shown;
  }
}

/** For readers who may not learn where the repository is. restic's and a server's own words could tell them. */
export function summaryOf({ fault }: RepositoryError): string {
  return FAULTS[fault].summary.replace('@', 'the repository');
}

/** As restic's `--repo` takes it. */
export function nameOf({ target, path }: Access): string {
  return formatLocation(locationBelow(target, path));
}

export function faultOf(text: string): Fault {
  return (Object.keys(FAULTS) as Fault[]).find((fault) => FAULTS[fault].pattern.test(text)) ?? 'other';
}

/** Makes another program's words one short line without credentials. A server may repeat the keys that it was sent. */
export function scrub({ credentials }: Access, text: string): string {
  const { passphrase, accessKeyId, secretAccessKey, sessionToken } = credentials;
  const secrets = [passphrase, accessKeyId, secretAccessKey, sessionToken].filter(Boolean);
  const hidden = secrets.sort((a, b) => b.length - a.length).reduce((rest, each) => rest.replaceAll(each, '***'), text);
  return printable(hidden.slice(0, DETAIL_MAX_LENGTH));
}
