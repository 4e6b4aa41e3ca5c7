import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { ByteSpan } from '../transfer/blocks/spans.ts';
import { type ClockReading, elapsedMs, readClocks } from './clock.ts';

export interface ScrubState {
  /** On the wall clock: when the last scrub ended, or else when the replica was first whole. */
  readonly sinceMs: number;
  /** Undefined until a scrub has ended. */
  readonly repairedBytes?: number;
  /** Of the scrub under way: how far it has got, and what it has found. */
  readonly offset: number;
  readonly foundBytes: number;
  /** Found, and not yet repaired. */
  readonly damaged: readonly ByteSpan[];
}

/** What a whole replica holds. */
export interface WholeCopy {
  /** The replica's. */
  readonly id: string;
  /** Of the file that holds it. That is the image, or the clone if the two have yet to be exchanged. */
  readonly inode: string;
  readonly version: string;
  readonly generation: number;
  /** The size of the primary's image, and the size that its volume had been grown to. */
  readonly bytes: number;
  readonly volumeBytes: number;
  /** Shared by the replicas that hold the same instant. */
  readonly capture: string;
  /** On the boot clock: a time, no later than the truth, at which the primary copy held this data. */
  readonly dataAtMs: number;
  readonly scrub: ScrubState;
}

/** This node's whole replicas, by volume. They share one file, so one write switches all of a group. */
export interface WholeCopies {
  /** As it is on disk, but for amendments. */
  get(volume: string): WholeCopy | undefined;
  /** If this fails, the file may or may not have the change. It is then made by the next save that succeeds. */
  commit(changes: ReadonlyMap<string, WholeCopy | undefined>): Promise<void>;
  /** Resolves once no commit of this volume is in doubt. */
  settle(volume: string): Promise<void>;
  /** For what is safe to lose. It is saved with the next commit or flush. */
  amend(volume: string, changes: Partial<Pick<WholeCopy, 'dataAtMs' | 'scrub'>>): void;
  /** Saves any amendments. A failure is only logged. */
  flush(): Promise<void>;
}

interface SavedFile {
  readonly savedAt: ClockReading;
  readonly copies: [string, WholeCopy][];
}

async function load(path: string, log: Logger): Promise<Map<string, WholeCopy>> {
  const bytes = await readIfPresent(path);
  try {
    if (bytes === undefined) return new Map();
    const { savedAt, copies }: SavedFile = JSON.parse(`${bytes}`);
    const now = readClocks();
    const shiftMs = now.bootMs - elapsedMs(savedAt, now) - savedAt.bootMs;
    return new Map(copies.map(([volume, copy]) => [volume, { ...copy, dataAtMs: copy.dataAtMs + shiftMs }]));
  } catch (err) {
    log.error({ err, path }, "file is damaged, so this node's replicas are compared with their primaries again");
    return new Map();
  }
}

export async function openWholeCopies(path: string, log: Logger): Promise<WholeCopies> {
  const proved = await load(path, log);
  const staged = new Map<string, { copy: WholeCopy | undefined }>();
  const serially = createLimiter(1);
  let next: Promise<void> | undefined;
  let isAmended = false;

  function apply(changes: typeof staged, to: typeof proved): typeof proved {
    for (const [volume, { copy }] of changes) {
      if (copy) to.set(volume, copy);
      else to.delete(volume);
    }
    return to;
  }

  /** Callers that arrive during a write share the next one. */
  function save(): Promise<void> {
    next ??= serially(async () => {
      [next, isAmended] = [undefined, false];
      const changes = new Map(staged);
      const file: SavedFile = { savedAt: readClocks(), copies: [...apply(changes, new Map(proved))] };
      await writePrivateFile(path, JSON.stringify(file));
      apply(changes, proved);
      for (const [volume, change] of changes) if (staged.get(volume) === change) staged.delete(volume);
    });
    return next;
  }

  return {
    get: (volume) => proved.get(volume),
    commit(changes) {
      for (const [volume, copy] of changes) staged.set(volume, { copy });
      return save();
    },
    async settle(volume) {
      if (staged.has(volume)) await save();
    },
    amend(volume, changes) {
      const copy = proved.get(volume);
      if (!copy) return;
      proved.set(volume, { ...copy, ...changes });
      isAmended = true;
    },
    async flush() {
      if (isAmended) await save().catch((err) => log.warn({ err }, "replicas' ages not saved"));
    },
  };
}
