import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { gatewayOf } from '../../../../libs/model/network/addresses.ts';
import { DNS_PORT } from '../machine-view.ts';
import type { Peer } from './peers.ts';

const SAMPLE_MAX = 32;
const PERIOD_MS = 30_000;
const PERIOD_WHILE_SILENT_MS = 3_000;
const ANSWER_WAIT_MS = 1_000;
/** Peers set their own ends up at about the same time, and an agent's restart must not count as an outage. */
export const PATIENCE_MS = 20_000;
const PADDING_OPTION = 12;
const IP_AND_UDP_HEADER_BYTES = 28;

/** What is to be checked. */
export interface ReachabilityTarget {
  readonly generation: number;
  /** One of this machine's nodes. */
  readonly node: string;
  readonly peers: readonly Peer[];
  readonly mtu: number;
}

export interface ReachabilityResult {
  readonly checkedGeneration: number;
  readonly unreachable: string[];
}

export interface Reachability {
  result(): ReachabilityResult;
  /** Undefined while peers have no reason to set the network up. */
  setTarget(target: ReachabilityTarget | undefined): void;
  run(signal: AbortSignal): Promise<void>;
}

/** The machines of the peers at even steps from `node`, by name. The sample is stable, and every node is in some others'. */
export function sampleOf(peers: readonly Peer[], node: string): readonly Peer[] {
  if (peers.length <= SAMPLE_MAX) return peers;
  const start = Math.max(
    0,
    peers.findIndex((peer) => peer.node > node),
  );
  const indexes = Array.from(
    { length: SAMPLE_MAX },
    (_, step) => start + Math.floor((step * peers.length) / SAMPLE_MAX),
  );
  const machines = new Set(indexes.map((index) => peers[index % peers.length]?.address));
  return peers.filter(({ address }) => machines.has(address));
}

/** A query for the root's name servers, with EDNS padding up to the size. */
export function paddedQuery(bytes: number): Buffer {
  const header = [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1];
  const question = [0, 0, 2, 0, 1];
  const optRecord = [0, 0, 41, 2, 0, 0, 0, 0, 0];
  const start = Buffer.from([...header, ...question, ...optRecord]);
  const query = Buffer.concat([start], bytes);
  query.writeUInt16BE(bytes - start.length - 2, start.length);
  query.writeUInt16BE(PADDING_OPTION, start.length + 2);
  query.writeUInt16BE(bytes - start.length - 6, start.length + 4);
  return query;
}

/**
 * Sends each peer's gateway a query of the full MTU, and resolves to the peers whose machines did not answer. A machine
 * with several nodes has its DNS server at only one of their gateways.
 */
async function findSilent(peers: readonly Peer[], mtu: number, signal: AbortSignal): Promise<Peer[]> {
  const machineByGateway = new Map(peers.map(({ subnet, address }) => [gatewayOf(subnet), address]));
  const silent = new Set(machineByGateway.values());
  const waiting = createScope(signal);
  // A packet that cannot be sent gets no answer, which is all that is asked here.
  const socket = createSocket('udp4').on('error', () => {});
  socket.on('message', (_, { address }) => {
    silent.delete(machineByGateway.get(address) ?? '');
    if (silent.size === 0) waiting.abort();
  });
  const query = paddedQuery(mtu - IP_AND_UDP_HEADER_BYTES);
  for (const gateway of machineByGateway.keys()) socket.send(query, DNS_PORT, gateway);
  await sleep(ANSWER_WAIT_MS, waiting.signal);
  waiting.abort();
  await once(socket.close(), 'close');
  return peers.filter(({ address }) => silent.has(address));
}

/** A peer is unreachable once it has been silent for `patienceMs`, and until it answers. */
export function createReachability(onChange: () => void, patienceMs: number): Reachability {
  const changed = createWakeup();
  let target: ReachabilityTarget | undefined;
  let result: ReachabilityResult = { checkedGeneration: 0, unreachable: [] };
  /** When each peer that is silent was first asked. */
  let silentSinceMs = new Map<string, number>();

  function report(next: ReachabilityResult): void {
    if (JSON.stringify(next) === JSON.stringify(result)) return;
    result = next;
    onChange();
  }

  /** Resolves to whether every peer has either answered or run out of time. */
  async function check({ generation, peers, mtu }: ReachabilityTarget, signal: AbortSignal): Promise<boolean> {
    const askedAtMs = performance.now();
    const silent = peers.length > 0 ? await findSilent(peers, mtu, signal) : [];
    if (signal.aborted || generation !== target?.generation) return false;
    silentSinceMs = new Map(silent.map(({ node }) => [node, silentSinceMs.get(node) ?? askedAtMs]));
    const overdue = [...silentSinceMs].filter(([, sinceMs]) => askedAtMs - sinceMs >= patienceMs).map(([node]) => node);
    const isSettled = overdue.length === silent.length;
    if (isSettled) report({ checkedGeneration: generation, unreachable: overdue });
    return isSettled;
  }

  return {
    result: () => result,
    setTarget(given) {
      const next = given && { ...given, peers: sampleOf(given.peers, given.node) };
      if (JSON.stringify(next) === JSON.stringify(target)) return;
      if (next?.generation !== target?.generation) silentSinceMs = new Map();
      target = next;
      if (next === undefined) report({ ...result, unreachable: [] });
      changed.notify();
    },
    async run(signal) {
      while (!signal.aborted) {
        let isSettled = false;
        while (target && !isSettled && !signal.aborted) isSettled = await check(target, signal);
        await changed.wait(signal, silentSinceMs.size > 0 ? PERIOD_WHILE_SILENT_MS : PERIOD_MS);
      }
    },
  };
}
