import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { Contents } from './contents.ts';
import type { Chain, Fragment } from './fragment.ts';
import { type ListedTable, readListing } from './listing.ts';
import { TABLE } from './names.ts';

export type { Chain, Fragment };

/** Deleting a table that is missing fails, so it is added first. */
export const DELETE_TABLE = [`add table ${TABLE}`, `delete table ${TABLE}`];

/** Berth's nftables table. Text from users must never reach it: only addresses, numbers, and names made by Berth. */
export interface Table {
  /** Says what `owner` wants from the next commit on. */
  put(owner: string, fragment: Fragment | undefined): void;
  /** Sends the kernel what has changed, as one transaction. The first commit, and one after a failure, replaces the table. */
  commit(): Promise<void>;
  /** Has the next commit replace the table, as is needed when another program has changed it. */
  invalidate(): void;
  /** Says how the kernel's table differs from what was committed. It holds up no commit, and finds nothing if one overlaps it. */
  audit(): Promise<string | undefined>;
}

/** `run` applies a script of nft's, and resolves to what nft printed. */
export function createTable(run: (script: string) => Promise<unknown>): Table {
  const contents = new Contents();
  const oneAtATime = createLimiter(1);
  let isValid = false;
  let transactions = 0;

  async function send(commands: readonly string[]): Promise<void> {
    if (commands.length === 0) return;
    transactions++;
    await run(`${commands.join('\n')}\n`);
  }

  /** Adding the table would be a change, so a missing one is told by nft's error. */
  async function list(): Promise<ListedTable | undefined> {
    try {
      return readListing(String(await run(`list table ${TABLE}\n`)))[0];
    } catch (error) {
      if (messageOf(error).includes('No such file or directory')) return undefined;
      throw error;
    }
  }

  function load(emptying: readonly string[]): Promise<void> {
    contents.forgetApplied();
    return send([...emptying, `add table ${TABLE}`, ...contents.takeCommands()]);
  }

  /** Clients' affinity and UDP flows' zones are in dynamic sets, which must outlast a restart of the agent. */
  async function replace(): Promise<void> {
    try {
      const found = await list();
      if (found && !found.isDormant) return await load(contents.emptying(found));
    } catch {
      // Another release or another program has left something that cannot be kept.
    }
    await load(DELETE_TABLE);
  }

  async function commit(): Promise<void> {
    const wasValid = isValid;
    isValid = true;
    try {
      await (wasValid ? send(contents.takeCommands()).catch(replace) : replace());
    } catch (error) {
      isValid = false;
      throw error;
    }
  }

  return {
    put: (owner, fragment) => contents.put(owner, fragment),
    commit: () => oneAtATime(commit),
    invalidate() {
      isValid = false;
    },
    async audit() {
      const before = await oneAtATime(async () => transactions);
      const found = await list();
      if (transactions !== before) return undefined;
      return found ? contents.differenceFrom(found) : 'it is missing';
    },
  };
}
