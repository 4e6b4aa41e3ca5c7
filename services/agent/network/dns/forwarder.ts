import { exchange, type Forwarded } from './exchange.ts';
import { createFairSlots } from './fair-slots.ts';
import { RCODE, rcodeOf } from './message.ts';
import type { Resolver } from './resolvers.ts';

/** How long a resolver that another has beaten is asked last. */
const DEMOTION_MS = 10_000;
const FAILURES = [RCODE.formatError, RCODE.failure, RCODE.notImplemented, RCODE.refused];

export interface ForwarderOptions {
  resolvers(): Promise<readonly Resolver[]>;
  readonly forwardedMax: number;
  /** After this long without an answer the next resolver is asked too. */
  readonly failoverMs: number;
  readonly forwardTimeoutMs: number;
}

export interface Forwarder {
  /** Gives a resolver's response, or undefined if none answered or `account` has too many queries under way. */
  forward(forwarded: Forwarded, account: string): Promise<Buffer | undefined>;
  close(): void;
}

export function createForwarder({
  resolvers,
  forwardedMax,
  failoverMs,
  forwardTimeoutMs,
}: ForwarderOptions): Forwarder {
  const takeSlot = createFairSlots(forwardedMax);
  const underWay = new Set<AbortController>();
  let demoted = { untilMs: 0, resolvers: new Set<string>() };
  const keyOf = ({ host, port }: Resolver): string => `${host} ${port}`;

  /** The machine's order matters, as the first resolver may know names that the others do not. */
  function inOrder(listed: readonly Resolver[]): Resolver[] {
    const rank = (resolver: Resolver): number =>
      Number(performance.now() < demoted.untilMs && demoted.resolvers.has(keyOf(resolver)));
    // A lone resolver is asked twice, in case a packet was lost.
    return listed.length === 1 ? [...listed, ...listed] : [...listed].sort((a, b) => rank(a) - rank(b));
  }

  /** A resolver that is slow may still be the first to answer, so asking the next does not end its turn. */
  function askInTurn(untried: Resolver[], forwarded: Forwarded, signal: AbortSignal): Promise<Buffer | undefined> {
    const silent: Resolver[] = [];
    let failover: NodeJS.Timeout | undefined;
    return new Promise<Buffer | undefined>((resolve) => {
      async function askNext(): Promise<void> {
        clearTimeout(failover);
        const resolver = signal.aborted ? undefined : untried.shift();
        if (!resolver) return silent.length === 0 ? resolve(undefined) : undefined;
        silent.push(resolver);
        failover = setTimeout(askNext, failoverMs);
        const response = await exchange(resolver, forwarded, signal);
        const place = silent.indexOf(resolver);
        silent.splice(place, 1);
        if (!response || FAILURES.includes(rcodeOf(response))) return askNext();
        if (place > 0) {
          demoted = { untilMs: performance.now() + DEMOTION_MS, resolvers: new Set(silent.slice(0, place).map(keyOf)) };
        }
        resolve(response);
      }
      void askNext();
    }).finally(() => clearTimeout(failover));
  }

  return {
    async forward(forwarded, account) {
      const freeSlot = takeSlot(account);
      if (!freeSlot) return undefined;
      const controller = new AbortController();
      const timeout = setTimeout(() => controller.abort(), forwardTimeoutMs);
      underWay.add(controller);
      try {
        return await askInTurn(inOrder(await resolvers()), forwarded, controller.signal);
      } finally {
        clearTimeout(timeout);
        controller.abort();
        underWay.delete(controller);
        freeSlot();
      }
    },
    close() {
      for (const controller of underWay) controller.abort();
    },
  };
}
