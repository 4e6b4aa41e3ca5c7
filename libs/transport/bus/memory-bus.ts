import { getOrAdd } from '../../basics/collections/maps.ts';
import type { Logger } from '../../basics/process/logger.ts';
import {
  type Bus,
  type BusMessage,
  checkMessageSize,
  deliver,
  type MessageHandler,
  nobodyAnswered,
  nobodyListens,
} from './bus.ts';

interface Subscription {
  readonly handler: MessageHandler;
  active: boolean;
}

/** One token of a pattern, in a tree of all patterns. */
interface Branch {
  readonly subscriptions: Set<Subscription>;
  readonly next: Map<string, Branch>;
}

function createBranch(): Branch {
  return { subscriptions: new Set(), next: new Map() };
}

function collect(branch: Branch | undefined, tokens: readonly string[], depth: number, found: Subscription[]): void {
  if (branch === undefined) return;
  const token = tokens[depth];
  if (token === undefined) {
    found.push(...branch.subscriptions);
    return;
  }
  found.push(...(branch.next.get('>')?.subscriptions ?? []));
  collect(branch.next.get(token), tokens, depth + 1, found);
  collect(branch.next.get('*'), tokens, depth + 1, found);
}

/** The bus inside one process. Like NATS, it delivers in order and never during the call that publishes. */
export function createMemoryBus({ log }: { log: Logger }): Bus {
  let root = createBranch();
  let queue: [Subscription, BusMessage][] = [];
  let open = true;

  function drain(): void {
    const due = queue;
    queue = [];
    for (const [{ handler, active }, message] of due) {
      if (!active || !open) continue;
      deliver(handler, message, (err) => log.warn({ err, subject: message.subject }, 'message not handled'));
    }
  }

  function send(message: BusMessage): number {
    checkMessageSize(message.subject, message.data);
    const found: Subscription[] = [];
    collect(root, message.subject.split('.'), 0, found);
    if (queue.length === 0 && found.length > 0) setImmediate(drain);
    for (const subscription of found) queue.push([subscription, message]);
    return found.length;
  }

  return {
    publish(subject, data) {
      send({ subject, data, respond() {} });
    },
    subscribe(pattern, handler) {
      let branch = root;
      for (const token of pattern.split('.')) branch = getOrAdd(branch.next, token, createBranch);
      const subscription = { handler, active: true };
      branch.subscriptions.add(subscription);
      return () => {
        subscription.active = false;
        branch.subscriptions.delete(subscription);
      };
    },
    request(subject, data, { timeoutMs }) {
      return new Promise((resolve, reject) => {
        const respond = (reply: Uint8Array): void => {
          checkMessageSize(subject, reply);
          clearTimeout(timer);
          resolve(reply);
        };
        if (send({ subject, data, respond }) === 0) throw nobodyListens(subject);
        const timer = setTimeout(() => reject(nobodyAnswered(subject, timeoutMs)), timeoutMs);
      });
    },
    flush: () => new Promise((resolve) => setImmediate(resolve)),
    isConnected: () => open,
    async close() {
      open = false;
      root = createBranch();
    },
  };
}
