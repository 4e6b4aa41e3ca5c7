import { readFileSync } from 'node:fs';
import type { Fault, VolumeFault } from './schedule.ts';

/** What pods request and nodes offer. */
export interface ResourceAmounts {
  readonly milliCpu: number;
  readonly diskMib: number;
}

/** One call on one key. Every value is written once, so a value names the call that wrote it. */
export interface KeyCall {
  readonly key: string;
  readonly action: 'read' | 'write' | 'compare-and-set';
  /** What was read, or was to be written. */
  readonly value: string;
  readonly expected?: string;
  /** After "unknown" the call may take effect at any later time, or never. */
  readonly outcome: 'ok' | 'refused' | 'unknown';
  readonly startedMs: number;
}

export interface PodMark {
  readonly uid: string;
  readonly name: string;
  readonly app: string;
  readonly node: string;
  readonly pid: number;
}

/** A line that a pod or a command writes about itself, so it does not depend on what Berth reports. */
export type Mark =
  | ({ readonly type: 'pod-started' } & PodMark & ResourceAmounts)
  | ({ readonly type: 'pod-stopped' } & PodMark)
  | ({ readonly type: 'record-written'; readonly number: number } & PodMark)
  /** The replicated volume's writer says this a few times a second, whether or not its writes succeed. */
  | ({ readonly type: 'writer-alive' } & PodMark)
  | { readonly type: 'command-ran'; readonly operation: string; readonly node: string };

export type Observation =
  | Mark
  | {
      readonly type: 'began';
      readonly seed: number;
      readonly nodeRoom: ResourceAmounts;
      readonly placementBoundMs: number;
    }
  | ({ readonly type: 'key-call' } & KeyCall)
  | { readonly type: 'entry-acknowledged' | 'entry-not-found'; readonly name: string }
  /** What the API says is bound, and what volumes take of each node's disk. */
  | { readonly type: 'bindings'; readonly pods: readonly { uid: string; node: string; milliCpu: number }[] }
  | { readonly type: 'allocations'; readonly diskMib: Readonly<Record<string, number>> }
  | { readonly type: 'fault'; readonly round: number; readonly fault: Fault; readonly members: readonly string[] }
  | { readonly type: 'healed'; readonly round: number }
  | { readonly type: 'volume-fault'; readonly fault: VolumeFault }
  /** The volume has a writer and a Current replica, and no earlier fault of its own can still stop that writer. */
  | { readonly type: 'volume-settled' }
  | { readonly type: 'powered-off' | 'reconnected'; readonly node: string }
  /** A new pod is asked for from now on, until it runs. */
  | { readonly type: 'placement-wanted'; readonly pod: string; readonly after: string }
  | { readonly type: 'crashed'; readonly member: string; readonly lastWords: string }
  /** Read once the faults are over and every control-plane process has been started afresh. */
  | {
      readonly type: 'ended';
      readonly entries: readonly string[];
      readonly records: readonly number[];
      readonly livePids: readonly number[];
    }
  | { readonly type: 'abandoned'; readonly reason: string };

/** `atMs` is on the harness's monotonic clock. */
export type Event = Observation & { readonly atMs: number };
export type History = readonly Event[];
export type EventOf<Type extends Event['type']> = Event & { readonly type: Type };

export function eventsOf<Type extends Event['type']>(history: History, type: Type): EventOf<Type>[] {
  return history.filter((event): event is EventOf<Type> => event.type === type);
}

/** A history file holds one event a line, as JSON, in the order in which they happened. */
export function readHistory(file: string): History {
  return readFileSync(file, 'utf8')
    .split('\n')
    .flatMap((line, index) => {
      const text = line.trim();
      if (text === '') return [];
      try {
        const event: Event = JSON.parse(text);
        if (typeof event.type === 'string' && typeof event.atMs === 'number') return [event];
      } catch {
        // Reported below, with its line.
      }
      throw new Error(`${file}:${index + 1}: this is not an event of a chaos run`);
    });
}
