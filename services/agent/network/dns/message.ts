// DNS messages. A query is read here rather than by dns-packet, which would decode every record that a client chose to send,
// and which cannot tell a dot inside a label from one between labels.

import { type Answer, encode } from 'dns-packet';

export const RCODE = {
  ok: 0,
  formatError: 1,
  failure: 2,
  noSuchName: 3,
  notImplemented: 4,
  refused: 5,
  badVersion: 16,
};
export const TYPE = { A: 1, CNAME: 5, SOA: 6, PTR: 12, TXT: 16, SRV: 33, OPT: 41, IXFR: 251, AXFR: 252, ANY: 255 };

export const HEADER_BYTES = 12;
export const MESSAGE_BYTES_MAX = 65_535;
const PLAIN_UDP_BYTES_MAX = 512;
/** What passes nearly every path without fragments. */
const EDNS_BYTES_MAX = 1232;
const NAME_BYTES_MAX = 255;
const LABEL_BYTES_MAX = 63;
const OPT_BYTES = 11;
const CLASS_INTERNET = 1;
/** A compressed name that stands for the question's. */
const QUESTION_POINTER = Buffer.from([0xc0, HEADER_BYTES]);

const FLAG = {
  response: 0x8000,
  opcode: 0x7800,
  authoritative: 0x0400,
  truncated: 0x0200,
  recursionDesired: 0x0100,
  recursionAvailable: 0x0080,
  authenticData: 0x0020,
  checkingDisabled: 0x0010,
  rcode: 0x000f,
};
const DNSSEC_OK = 0x8000;

export type Transport = 'udp' | 'tcp';

export interface Question {
  /** In lower case. */
  readonly labels: readonly string[];
  readonly type: number;
  /** The name, type and class as they were sent. */
  readonly bytes: Buffer;
}

export interface Query {
  readonly id: number;
  readonly flags: number;
  /** Undefined if the message is malformed. */
  readonly question: Question | undefined;
  readonly edns: { readonly udpBytes: number; readonly version: number; readonly flags: number } | undefined;
}

export interface Response {
  readonly rcode: number;
  readonly answers?: readonly Answer[];
  readonly authorities?: readonly Answer[];
  readonly additionals?: readonly Answer[];
  readonly authoritative?: boolean;
  readonly truncated?: boolean;
}

/** No name comes before the question's, so a pointer in it is malformed, as any length over 63 is. */
function readQuestion(message: Buffer): Question | undefined {
  const labels: string[] = [];
  let offset = HEADER_BYTES;
  for (let length = message[offset]; length !== 0; length = message[offset]) {
    if (length === undefined || length > LABEL_BYTES_MAX) return undefined;
    labels.push(message.toString('latin1', offset + 1, offset + 1 + length).toLowerCase());
    offset += 1 + length;
    if (offset - HEADER_BYTES >= NAME_BYTES_MAX) return undefined;
  }
  if (offset + 5 > message.length) return undefined;
  return { labels, type: message.readUInt16BE(offset + 1), bytes: message.subarray(HEADER_BYTES, offset + 5) };
}

function readEdns(record: Buffer): Query['edns'] {
  if (record.length < OPT_BYTES || record[0] !== 0 || record.readUInt16BE(1) !== TYPE.OPT) return undefined;
  return { udpBytes: record.readUInt16BE(3), version: record.readUInt8(6), flags: record.readUInt16BE(7) };
}

/** Undefined for what must get no response: answering a response could set two servers answering each other for ever. */
export function readQuery(message: Buffer): Query | undefined {
  if (message.length < HEADER_BYTES || message.readUInt16BE(2) & FLAG.response) return undefined;
  const question = message.readUInt16BE(4) === 1 ? readQuestion(message) : undefined;
  const hasOnlyAdditionals = message.readUInt32BE(6) === 0 && message.readUInt16BE(10) > 0;
  const edns =
    question && hasOnlyAdditionals ? readEdns(message.subarray(HEADER_BYTES + question.bytes.length)) : undefined;
  return { id: message.readUInt16BE(0), flags: message.readUInt16BE(2), question, edns };
}

/** The code to respond with, if this is not an ordinary query. */
export function rejectionOf({ flags, question, edns }: Query): number | undefined {
  if (flags & FLAG.opcode) return RCODE.notImplemented;
  if (!question) return RCODE.formatError;
  if (edns && edns.version !== 0) return RCODE.badVersion;
  const isInternet = question.bytes.readUInt16BE(question.bytes.length - 2) === CLASS_INTERNET;
  return !isInternet || question.type === TYPE.AXFR || question.type === TYPE.IXFR ? RCODE.refused : undefined;
}

/** Undefined if `name` is not one that DNS can carry. */
export function questionFor(name: string, type: number): Question | undefined {
  if (!/^([\w-]{1,63}\.)*[\w-]{1,63}\.?$/.test(name)) return undefined;
  const message = encode({ questions: [{ name, type: 'A' }] });
  message.writeUInt16BE(type, message.length - 4);
  return readQuestion(message);
}

export function responseLimitOf({ edns }: Query, transport: Transport): number {
  if (transport === 'tcp') return MESSAGE_BYTES_MAX;
  return Math.min(Math.max(edns?.udpBytes ?? 0, PLAIN_UDP_BYTES_MAX), EDNS_BYTES_MAX);
}

function headerOf(id: number, flags: number, counts: readonly number[]): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  for (const [index, value] of [id, flags, ...counts].entries()) header.writeUInt16BE(value, index * 2);
  return header;
}

function optRecordsOf({ edns }: Query, udpBytes: number, rcode: number): Buffer[] {
  if (!edns) return [];
  const record = Buffer.alloc(OPT_BYTES);
  record.writeUInt16BE(TYPE.OPT, 1);
  record.writeUInt16BE(udpBytes, 3);
  record.writeUInt8(rcode >> 4, 5);
  record.writeUInt16BE(edns.flags & DNSSEC_OK, 7);
  return [record];
}

/** Made afresh, so that nothing of a client's reaches a resolver but its question and flags. */
export function writeQuery(query: Query, question: Question, id: number): Buffer {
  const flags = query.flags & (FLAG.recursionDesired | FLAG.authenticData | FLAG.checkingDisabled);
  const opt = optRecordsOf(query, responseLimitOf(query, 'udp'), RCODE.ok);
  return Buffer.concat([headerOf(id, flags, [1, 0, 0, opt.length]), question.bytes, ...opt]);
}

export const rcodeOf = (message: Buffer): number => message.readUInt16BE(2) & FLAG.rcode;

export function isResponseTo(id: number, question: Question, message: Buffer): boolean {
  if (message.length < HEADER_BYTES || message.readUInt16BE(0) !== id) return false;
  if ((message.readUInt16BE(2) & (FLAG.response | FLAG.opcode)) !== FLAG.response) return false;
  // A server may leave the question out of a refusal.
  if (message.readUInt16BE(4) === 0) return rcodeOf(message) !== RCODE.ok && rcodeOf(message) !== RCODE.noSuchName;
  const echoed = message.readUInt16BE(4) === 1 ? readQuestion(message) : undefined;
  if (!echoed?.bytes.subarray(-4).equals(question.bytes.subarray(-4))) return false;
  return echoed.labels.length === question.labels.length && echoed.labels.every((it, at) => it === question.labels[at]);
}

/** dns-packet compresses no names. A pointer to the question's lets about three times as many addresses fit. */
function writeRecord(record: Answer, questionName: string | undefined): Buffer {
  if (record.name !== questionName) return encode({ answers: [record] }).subarray(HEADER_BYTES);
  const unnamed = encode({ answers: [{ ...record, name: '.' }] }).subarray(HEADER_BYTES + 1);
  return Buffer.concat([QUESTION_POINTER, unnamed]);
}

/** A truncated response keeps the records that fit, for resolvers that cannot ask again by TCP. */
export function writeResponse(query: Query, response: Response, transport: Transport): Buffer {
  const { rcode, answers = [], authorities = [], additionals = [] } = response;
  const question = query.question ? [query.question.bytes] : [];
  const questionName = query.question?.labels.join('.');
  const opt = optRecordsOf(query, EDNS_BYTES_MAX, rcode);
  let bytesLeft = responseLimitOf(query, transport) - HEADER_BYTES - Buffer.concat([...question, ...opt]).length;
  function take(records: readonly Answer[]): Buffer[] {
    const taken: Buffer[] = [];
    for (const record of records) {
      const bytes = writeRecord(record, questionName);
      bytesLeft -= bytes.length;
      if (bytesLeft < 0) break;
      taken.push(bytes);
    }
    return taken;
  }
  const required = [take(answers), take(authorities)];
  const truncated = response.truncated || (bytesLeft < 0 && transport === 'udp');
  const sections = [question, ...required, [...take(additionals), ...opt]];
  const flags =
    FLAG.response |
    FLAG.recursionAvailable |
    (query.flags & (FLAG.opcode | FLAG.recursionDesired | FLAG.checkingDisabled)) |
    (response.authoritative ? FLAG.authoritative : 0) |
    (truncated ? FLAG.truncated : 0) |
    (rcode & FLAG.rcode);
  const counts = sections.map(({ length }) => length);
  return Buffer.concat([headerOf(query.id, flags, counts), ...sections.flat()]);
}
