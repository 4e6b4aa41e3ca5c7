import { type BerthError, refuse } from '../../basics/errors/berth-error.ts';

export interface Snapshot {
  /** 64 hexadecimal digits. */
  readonly id: string;
  readonly timeMs: number;
  readonly tags: readonly string[];
}

export interface SnapshotList {
  /** Oldest first. */
  readonly snapshots: readonly Snapshot[];
  /** Set if the repository has another, which cannot be read. */
  readonly damage?: BerthError;
}

/** Reads the output of `restic snapshots --json`. */
export function parseSnapshots(text: string): Snapshot[] {
  const listed: { id: string; time: string; tags?: string[] }[] | null = JSON.parse(text || 'null');
  return (listed ?? [])
    .map(({ id, time, tags = [] }) => ({ id, timeMs: Date.parse(time) || 0, tags }))
    .sort((a, b) => a.timeMs - b.timeMs);
}

/** The snapshot whose id starts with `id`, or for '' the newest. `repository` is for messages. */
export function chooseSnapshot({ snapshots, damage }: SnapshotList, id: string, repository: string): Snapshot {
  const matching = snapshots.filter((each) => each.id.startsWith(id));
  if (damage && (id === '' || matching.length === 0)) throw damage;
  if (id !== '' && matching.length > 1) refuse(`${matching.length} backups in ${repository} start with ${id}`);
  return matching.at(-1) ?? refuse(`there is no backup ${id && `${id} `}in ${repository}`);
}
