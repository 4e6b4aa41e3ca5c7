import { decode } from 'dns-packet';
import { answerLocally, type Referral } from './authority.ts';
import type { Client } from './clients.ts';
import type { Forwarder } from './forwarder.ts';
import {
  type Query,
  RCODE,
  type Response,
  rcodeOf,
  rejectionOf,
  responseLimitOf,
  type Transport,
  writeResponse,
} from './message.ts';
import type { Scope } from './records.ts';

export interface Request {
  readonly query: Query;
  readonly transport: Transport;
  /** Undefined for one that may ask nothing. */
  readonly client: Client | undefined;
}

export interface Sources extends Omit<Scope, 'sees'> {
  readonly forwarder: Forwarder;
}

function afterCnames({ cnames }: Referral, upstream: Buffer): Response {
  const { answers = [], authorities = [], flag_tc: truncated } = decode(upstream);
  return { rcode: rcodeOf(upstream), authoritative: true, truncated, answers: [...cnames, ...answers], authorities };
}

/** The response to one query. Throws if a resolver's answer for an ExternalName cannot be decoded. */
export async function respond(
  { query, transport, client }: Request,
  { view, index, forwarder }: Sources,
): Promise<Buffer> {
  const write = (response: Response): Buffer => writeResponse(query, response, transport);
  if (!client) return write({ rcode: RCODE.refused });
  const rejection = rejectionOf(query);
  if (rejection !== undefined || !query.question) return write({ rcode: rejection ?? RCODE.formatError });

  const sees = (namespace: string): boolean => client.tenant === undefined || client.tenant === namespace;
  const local = answerLocally(query.question, { view, index, sees });
  if ('rcode' in local) return write(local);

  const upstream = await forwarder.forward({ query, question: local.question, transport }, client.account);
  if (!upstream) return write({ rcode: RCODE.failure });
  if (local.cnames.length > 0) return write(afterCnames(local, upstream));
  if (upstream.length > responseLimitOf(query, transport)) return write({ rcode: rcodeOf(upstream), truncated: true });
  upstream.writeUInt16BE(query.id, 0);
  return upstream;
}
