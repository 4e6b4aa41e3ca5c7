import type { Duplex } from 'node:stream';

const FLUSH = '0000';

/**
 * Git hands a push's branch updates to its proc-receive hook, which may take its time and then accept or refuse each.
 * This script only relays to api: the hook protocol on descriptor 3, and text for the pusher on descriptor 4.
 */
export const HOOK_SCRIPT = '#!/bin/sh\ncat <&4 >&2 &\ncat <&3 &\ncat >&3\nwait\n';

export interface RefUpdate {
  readonly ref: string;
  /** Undefined when the ref is to be deleted. */
  readonly commit: string | undefined;
}

/** "accepted" means that api has moved the ref. "fall-through" lets git update it as usual. */
export type RefDecision = 'accepted' | 'fall-through' | { readonly refused: string };

export function packetLine(text: string): string {
  return `${(Buffer.byteLength(text) + 4).toString(16).padStart(4, '0')}${text}`;
}

/** Yields the packets before each flush packet as one section. */
async function* sectionsOf(channel: Duplex): AsyncGenerator<string[], undefined> {
  let pending = Buffer.alloc(0);
  let section: string[] = [];
  for await (const chunk of channel.iterator({ destroyOnReturn: false })) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 4) {
      const length = Number.parseInt(pending.toString('latin1', 0, 4), 16);
      if (pending.length < length) break;
      if (length > 0) section.push(pending.toString('utf8', 4, length).trimEnd());
      else {
        yield section;
        section = [];
      }
      pending = pending.subarray(Math.max(4, length));
    }
  }
}

function answerTo(ref: string, decision: RefDecision): string[] {
  if (decision === 'accepted') return [`ok ${ref}`];
  return decision === 'fall-through' ? [`ok ${ref}`, 'option fall-through'] : [`ng ${ref} ${decision.refused}`];
}

/** Speaks the hook's side of the protocol, with `decide` called for each ref. Returns if git never runs the hook. */
export async function answerHook(channel: Duplex, decide: (update: RefUpdate) => Promise<RefDecision>): Promise<void> {
  const sections = sectionsOf(channel);
  if ((await sections.next()).done) return;
  channel.write(packetLine('version=1\0') + FLUSH);
  const answers: string[] = [];
  for (const line of (await sections.next()).value ?? []) {
    const [, target = '', ref = ''] = line.split(' ');
    answers.push(...answerTo(ref, await decide({ ref, commit: /^0+$/.test(target) ? undefined : target })));
  }
  channel.end(answers.map(packetLine).join('') + FLUSH);
  await sections.return(undefined);
}
