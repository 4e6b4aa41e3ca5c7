import { addToGroup } from '../../../libs/basics/collections/maps.ts';
import { errnoOf } from '../../../libs/basics/errors/berth-error.ts';
import type { ProcessRow } from './process-table.ts';

/** Parents come first: a shell that is signalled after its child may run its next command in between. */
export function withDescendants(table: readonly ProcessRow[], isRoot: (row: ProcessRow) => boolean): ProcessRow[] {
  const children = new Map<number, Set<ProcessRow>>();
  for (const row of table) addToGroup(children, row.parent, row);
  function descend(roots: readonly ProcessRow[]): ProcessRow[] {
    const found = new Set(roots);
    for (const { pid } of found) for (const child of children.get(pid) ?? []) found.add(child);
    return [...found];
  }
  const family = descend(table.filter(isRoot));
  const pids = new Set(family.map(({ pid }) => pid));
  return descend(family.filter(({ parent }) => !pids.has(parent)));
}

export const identityOf = ({ pid, born }: ProcessRow): string => `${pid} ${born}`;

interface Evidence {
  /** Only while the shim is known to live: once it is gone, these ids may be anyone's. */
  readonly helpers: { readonly shim: number; readonly logger: number } | undefined;
  /** When the run has a cgroup, that is used instead of its id. */
  readonly cgroupPids: ReadonlySet<number> | undefined;
  readonly runId: string;
  /** Identities of the members found before, which may have lost their parent since. */
  readonly seen: ReadonlySet<string>;
}

/** The processes of a run, without Berth's own helpers. A bare process id is never enough to be counted. */
export function membersOf(table: readonly ProcessRow[], { helpers, cgroupPids, runId, seen }: Evidence): ProcessRow[] {
  const logging = new Set(withDescendants(table, ({ pid }) => pid === helpers?.logger));
  const members = withDescendants(
    table,
    (row) =>
      row.group === helpers?.shim ||
      seen.has(identityOf(row)) ||
      (cgroupPids ? cgroupPids.has(row.pid) : row.hasRunId(runId)),
  );
  return members.filter((row) => row.pid !== helpers?.shim && !logging.has(row));
}

/** A negative id names a process group. One that has gone, or has become another user's, is passed over. */
export function signalIfThere(pid: number, signal: NodeJS.Signals | number): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if (errnoOf(error) !== 'ESRCH' && errnoOf(error) !== 'EPERM') throw error;
  }
}
