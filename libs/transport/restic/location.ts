import { BlockList, isIP } from 'node:net';
import { invalid } from '../../basics/errors/berth-error.ts';

export interface FolderLocation {
  readonly kind: 'folder';
  /** Absolute, with no "/" at its end. */
  readonly path: string;
}

export interface BucketLocation {
  readonly kind: 'bucket';
  /** Such as "https://host:9000". */
  readonly endpoint: string;
  readonly bucket: string;
  /** Empty, or with no "/" at either end. */
  readonly prefix: string;
}

/** A place that holds repositories. */
export type Location = FolderLocation | BucketLocation;

const MAX_LENGTH = 512;
const AWS_ENDPOINT = 'https://s3.amazonaws.com';
const FORMS = 'an absolute folder, or a bucket such as s3:https://host/bucket/prefix';
/** Nothing here means anything in a URL, so restic and Berth read the same path. */
const BUCKET_SEGMENT = /^[\w.+=,@-]+$/;
const AWS_BUCKET_HOST = /^(?<bucket>.+)\.(?<host>s3([.-][a-z0-9-]+)?\.amazonaws\.com)$/;

function segmentsOf(path: string): string[] {
  const segments = path.split('/').filter((segment) => segment !== '');
  if (segments.includes('..') || segments.includes('.')) invalid('must not contain "." or ".."');
  return segments;
}

function bucketAt(endpoint: string, [bucket, ...prefix]: readonly string[]): BucketLocation {
  if (bucket === undefined) invalid('names no bucket; write s3:https://host/bucket');
  if (![bucket, ...prefix].every((segment) => BUCKET_SEGMENT.test(segment))) {
    invalid('may have only letters, digits and "_.+=,@-" in its bucket and prefix');
  }
  return { kind: 'bucket', endpoint, bucket, prefix: prefix.join('/') };
}

function parseBucket(text: string): BucketLocation {
  const [, scheme = 'https://', authority = '', path = ''] =
    /^(?:s3:)?(https?:\/\/|\/\/)?([^/]*)(.*)$/.exec(text) ?? [];
  // A secret key may hold a "/", which would end the authority early.
  if (authority.includes('@') || /^[^/]*:[^/]*[^/\d\]][^/\]]*\/.*@/.test(authority + path)) {
    invalid('must not hold credentials; put them in the Secret');
  }
  if (scheme === '//') {
    // AWS's tools read a bucket here, and restic reads a host.
    if (!/[.:]|^localhost$/.test(authority)) return bucketAt(AWS_ENDPOINT, segmentsOf(authority + path));
    invalid(`may begin with a host or a bucket; write s3:https://HOST/BUCKET, or s3:${AWS_ENDPOINT}/BUCKET`);
  }
  if (!/^[\w.:[\]-]+$/.test(authority) || !URL.canParse(scheme + authority)) invalid(`must be ${FORMS}`);
  const { origin, hostname } = new URL(scheme + authority);
  const { bucket, host } = AWS_BUCKET_HOST.exec(hostname)?.groups ?? {};
  return bucket ? bucketAt(`https://${host}`, [bucket, ...segmentsOf(path)]) : bucketAt(origin, segmentsOf(path));
}

/** Throws InvalidArgument with a message that follows a field's name. It never repeats the text, which may hold a key. */
export function parseLocation(text: string): Location {
  if (text.length > MAX_LENGTH) invalid(`is longer than ${MAX_LENGTH} characters`);
  if (/\p{Cc}/u.test(text)) invalid('must not contain control characters');
  if (/^(s3:|https?:\/\/)/.test(text)) return parseBucket(text);
  if (!text.startsWith('/')) invalid(`must be ${FORMS}`);
  const segments = segmentsOf(text);
  if (segments.length === 0) invalid('must be a folder below "/"');
  return { kind: 'folder', path: `/${segments.join('/')}` };
}

/** As restic's `--repo` takes it. Equal locations give equal text. */
export function formatLocation(location: Location): string {
  if (location.kind === 'folder') return location.path;
  return `s3:${[location.endpoint, location.bucket, location.prefix].filter(Boolean).join('/')}`;
}

export function locationBelow(location: Location, path: string): Location {
  if (location.kind === 'folder') return { ...location, path: `${location.path}/${path}` };
  return { ...location, prefix: location.prefix ? `${location.prefix}/${path}` : path };
}

/** The name or address of a bucket's server. */
export function hostOf({ endpoint }: BucketLocation): string {
  return new URL(endpoint).hostname.replace(/^\[|\]$/g, '');
}

const SPECIAL_RANGES = {
  ipv4: '0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3',
  // All but global unicast, and then the parts of that which embed an IPv4 address or are not routed.
  ipv6: '::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16',
};

/** False for loopback, private, link-local and other special addresses, and for text that is no address. */
export function isPublicAddress(address: string): boolean {
  if (isIP(address) === 0) return false;
  const family = isIP(address) === 4 ? 'ipv4' : 'ipv6';
  const special = new BlockList();
  for (const range of SPECIAL_RANGES[family].split(' ')) {
    const [first = '', length] = range.split('/');
    special.addSubnet(first, Number(length), family);
  }
  return !special.check(address, family);
}
