import { randomUUID } from 'node:crypto';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type AttemptOutcome, AttemptOutcomeSchema } from '../../../gen/berth/internal/v1/commands_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { makeFolder, syncPath, writeFlushed } from '../../../libs/basics/files/durable-files.ts';
import { readOrCreateSecret, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import { type FileRetention, filesToPrune } from './retention.ts';

const STARTED = '.started';
const ENDED = '.ended';

/** Which attempts this node has started, and how they ended. */
export interface AttemptJournal {
  /** A journal that was lost and made again has a new id. */
  readonly id: string;
  has(key: string): boolean;
  /** Resolves once a crash cannot lose the entry. */
  begin(key: string): Promise<void>;
  end(key: string, outcome: AttemptOutcome): Promise<void>;
  /** Undefined when it was never written or cannot be read. */
  outcome(key: string): Promise<AttemptOutcome | undefined>;
}

interface DiskJournal extends AttemptJournal {
  /** Begun by an earlier agent, and never ended. */
  readonly interrupted: readonly string[];
  prune(retention: FileRetention): Promise<void>;
}

/** One file for each attempt: an empty KEY.started, which KEY.ended then replaces. */
export async function openJournal(folder: string): Promise<DiskJournal> {
  const id = await readOrCreateSecret(join(folder, 'id'), randomUUID);
  const files = await readdir(folder);
  const keysOf = (suffix: string): string[] =>
    files.filter((file) => file.endsWith(suffix)).map((file) => file.slice(0, -suffix.length));
  const keys = new Set(keysOf(ENDED));
  const interrupted = keysOf(STARTED).filter((key) => !keys.has(key));
  for (const key of interrupted) keys.add(key);

  return {
    id,
    interrupted,
    has: (key) => keys.has(key),
    async begin(key) {
      // Every command waits for this write, so it skips the usual draft and rename. An empty file cannot be torn.
      await makeFolder(folder, 0o700);
      await writeFlushed(join(folder, key + STARTED), '');
      await syncPath(folder);
      keys.add(key);
    },
    async end(key, outcome) {
      await writePrivateFile(join(folder, key + ENDED), toBinary(AttemptOutcomeSchema, outcome));
      keys.add(key);
      await rm(join(folder, key + STARTED), { force: true });
    },
    async outcome(key) {
      const reading = readFile(join(folder, key + ENDED)).then((bytes) => fromBinary(AttemptOutcomeSchema, bytes));
      const outcome = await reading.catch(() => undefined);
      return outcome?.result ? outcome : undefined;
    },
    async prune(retention) {
      for (const file of await filesToPrune(folder, ENDED, retention)) {
        const key = file.slice(0, -ENDED.length);
        await Promise.all([STARTED, ENDED].map((suffix) => rm(join(folder, key + suffix), { force: true })));
        keys.delete(key);
      }
    },
  };
}
