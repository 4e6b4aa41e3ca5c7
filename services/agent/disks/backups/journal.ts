import { join } from 'node:path';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';

const RUNS_KEPT = 20;

export interface Run {
  /** The Backup's uid. */
  readonly backup: string;
  /** Set once restic has said that it read every file. Until then, a snapshot of this run may lack some. */
  readonly result?: { readonly snapshot: string; readonly totalBytes: number; readonly addedBytes: number };
}

/** What this node remembers of its backups into one repository. Losing it costs only some work that is done twice. */
export interface Journal {
  /** Oldest first. */
  readonly runs: readonly Run[];
  readonly prunedAtMs: number;
  /** Data that no snapshot needs may have been left since then. */
  readonly hasGarbage: boolean;
}

export interface OpenJournal {
  current(): Journal;
  /** Resolves once it would survive a power cut. */
  save(change: Partial<Journal>): Promise<void>;
  saveRun(run: Run): Promise<void>;
}

export async function openJournal(folder: string): Promise<OpenJournal> {
  const file = join(folder, 'journal.json');
  const saved = await readIfPresent(file);
  let journal: Journal = { runs: [], prunedAtMs: 0, hasGarbage: false, ...JSON.parse(saved?.toString() ?? '{}') };

  async function save(change: Partial<Journal>): Promise<void> {
    await writePrivateFile(file, JSON.stringify({ ...journal, ...change }));
    journal = { ...journal, ...change };
  }

  return {
    current: () => journal,
    save,
    saveRun: (run) =>
      save({ runs: [...journal.runs.filter(({ backup }) => backup !== run.backup), run].slice(-RUNS_KEPT) }),
  };
}
