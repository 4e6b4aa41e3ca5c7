import type { Answer } from 'dns-packet';
import { CLUSTER_DOMAIN } from '../../../../libs/model/network/addresses.ts';
import { findInClusterZone } from './cluster-zone.ts';
import { type Question, questionFor, RCODE, type Response, TYPE } from './message.ts';
import { addressRecords, type Scope, soaRecord, TTL_SECONDS, type ZoneNode } from './records.ts';
import { findInReverseZone, isInClusterRanges } from './reverse-zone.ts';

const REVERSE_ZONE = 'in-addr.arpa';
const CNAMES_MAX = 8;

/** The rest of the answer must come from the machine's resolvers. */
export interface Referral {
  /** Those that lead from the client's question to `question`. */
  readonly cnames: readonly Answer[];
  readonly question: Question;
}

/** The labels below `zone`, the nearest first. Undefined for a name outside it. */
function pathBelow(zone: string, labels: readonly string[]): string[] | undefined {
  const path = [...labels].reverse();
  const apex = zone.split('.').reverse();
  return apex.every((label, index) => label === path[index]) ? path.slice(apex.length) : undefined;
}

/** Undefined if the name is not the cluster's to answer. */
function find(labels: readonly string[], scope: Scope): { zone: string; node: ZoneNode | undefined } | undefined {
  const clusterPath = pathBelow(CLUSTER_DOMAIN, labels);
  if (clusterPath) return { zone: CLUSTER_DOMAIN, node: findInClusterZone(clusterPath, scope) };
  const reversePath = pathBelow(REVERSE_ZONE, labels);
  if (!reversePath) return undefined;
  const node = findInReverseZone(reversePath, scope);
  return node || isInClusterRanges(reversePath, scope) ? { zone: REVERSE_ZONE, node } : undefined;
}

/** Most clients use the first address, so the order spreads their load. */
function shuffle(records: Answer[]): Answer[] {
  for (let index = records.length - 1; index > 0; index--) {
    const other = Math.floor(Math.random() * (index + 1));
    [records[index], records[other]] = [records[other] as Answer, records[index] as Answer];
  }
  return records;
}

function recordsOf({ records = {} }: ZoneNode, { labels, type }: Question): Answer[] {
  // One type is enough for ANY (RFC 8482).
  const make = type === TYPE.ANY ? Object.values(records)[0] : records[type];
  const made = make?.(labels.join('.')) ?? [];
  return type === TYPE.PTR ? made : shuffle(made);
}

function additionalsOf(node: ZoneNode, answers: readonly Answer[]): Answer[] {
  const targets = new Set(answers.flatMap((record) => (record.type === 'SRV' ? [record.data.target] : [])));
  return [...targets].flatMap((target) => addressRecords(target, node.addressesOf?.(target) ?? []));
}

/** Answers from the cluster's own zones, following ExternalName Services for as long as they stay inside them. */
export function answerLocally(question: Question, scope: Scope, cnames: readonly Answer[] = []): Response | Referral {
  const found = find(question.labels, scope);
  if (!found) return { cnames, question };
  const { zone, node } = found;
  if (node?.cname !== undefined) {
    const next = questionFor(node.cname, question.type);
    if (!next || cnames.length === CNAMES_MAX) return { rcode: RCODE.failure };
    const name = question.labels.join('.');
    const answers: Answer[] = [...cnames, { name, type: 'CNAME', ttl: TTL_SECONDS, data: next.labels.join('.') }];
    const isWanted = question.type === TYPE.CNAME || question.type === TYPE.ANY;
    return isWanted ? { rcode: RCODE.ok, authoritative: true, answers } : answerLocally(next, scope, answers);
  }
  const records = node ? recordsOf(node, question) : [];
  return {
    rcode: node ? RCODE.ok : RCODE.noSuchName,
    authoritative: true,
    answers: [...cnames, ...records],
    authorities: records.length === 0 ? [soaRecord(zone)] : [],
    additionals: node ? additionalsOf(node, records) : [],
  };
}
