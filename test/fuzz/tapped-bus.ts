import type { Bus } from '../../libs/transport/bus/bus.ts';

const KEPT_PER_SUBJECT = 8;

export interface TappedBus extends Bus {
  /** Every pattern that has been subscribed to. */
  readonly patterns: ReadonlySet<string>;
  /** The longest few messages on each subject. */
  readonly heard: ReadonlyMap<string, readonly Uint8Array[]>;
}

export function matches(pattern: string, subject: string): boolean {
  const [wanted, tokens] = [pattern.split('.'), subject.split('.')];
  return wanted.length === tokens.length && wanted.every((token, index) => token === '*' || token === tokens[index]);
}

/** Records what services say and listen to. What is published where `isCut` holds is recorded and not delivered. */
export function tap(bus: Bus, isCut: (subject: string) => boolean): TappedBus {
  const patterns = new Set<string>();
  const heard = new Map<string, Uint8Array[]>();

  function record(subject: string, data: Uint8Array): void {
    const kept = heard.get(subject) ?? [];
    if (kept.some((each) => Buffer.compare(each, data) === 0)) return;
    // An idle feed's beats are short, and must not push out the messages that say something.
    heard.set(subject, [data, ...kept].sort((a, b) => b.length - a.length).slice(0, KEPT_PER_SUBJECT));
  }

  return {
    ...bus,
    patterns,
    heard,
    subscribe(pattern, handler) {
      patterns.add(pattern);
      return bus.subscribe(pattern, handler);
    },
    publish(subject, data) {
      record(subject, data);
      if (!isCut(subject)) bus.publish(subject, data);
    },
    request(subject, data, options) {
      record(subject, data);
      return bus.request(subject, data, options);
    },
  };
}
