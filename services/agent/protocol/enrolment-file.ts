import { join } from 'node:path';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import type { BusCredential } from '../../../libs/transport/bus/nats-dial.ts';

const FORMAT_VERSION = 1;

/** How to reach the cluster. The API supplies it, and it changes as servers come and go. */
export interface Uplink {
  readonly authority: string;
  readonly apiAddresses: readonly string[];
  readonly busUrls: readonly string[];
  readonly busCredential: BusCredential;
}

/** What a machine saves when it joins, in node.json. */
export interface Enrolment {
  readonly name: string;
  readonly token: string;
  readonly labels: Readonly<Record<string, string>>;
  /** Missing until the cluster has confirmed the join. */
  readonly uplink?: Uplink;
  /** The token that it last joined with. */
  readonly joinTokenId?: string;
  /** The machine's own address, as last found. */
  readonly address?: string;
}

export type Enrolled = Enrolment & { readonly uplink: Uplink };

const enrolmentFile = (home: string): string => join(home, 'node.json');

const isText = (value: unknown): boolean => typeof value === 'string' && value !== '';

function isValid({ name, token, labels, uplink }: Partial<Enrolment>): boolean {
  if (![name, token].every(isText) || typeof labels !== 'object' || labels === null) return false;
  if (uplink === undefined) return true;
  const lists = [uplink?.apiAddresses, uplink?.busUrls];
  return (
    lists.every((list) => Array.isArray(list) && list.length > 0 && list.every(isText)) &&
    [uplink.authority, uplink.busCredential?.jwt, uplink.busCredential?.seed].every(isText)
  );
}

export async function readEnrolment(home: string): Promise<Enrolment | undefined> {
  const path = enrolmentFile(home);
  const text = (await readIfPresent(path))?.toString().trim();
  if (text === undefined) return undefined;
  let saved: (Enrolment & { version?: number }) | null = null;
  try {
    saved = JSON.parse(text);
  } catch {
    // The parser's message would quote the token.
  }
  if (saved?.version === FORMAT_VERSION && isValid(saved)) return saved;
  if (typeof saved?.version === 'number' && saved.version > FORMAT_VERSION) {
    throw new BerthError('FailedPrecondition', `${path} was written by a newer Berth`);
  }
  throw new BerthError('FailedPrecondition', `${path} is damaged; remove it, delete the Node, and join again`);
}

export function saveEnrolment(home: string, enrolment: Enrolment): Promise<void> {
  const text = JSON.stringify({ version: FORMAT_VERSION, ...enrolment }, undefined, 2);
  return writePrivateFile(enrolmentFile(home), `${text}\n`);
}
