import { existsSync, statSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { makeFolder } from '../../../../libs/basics/files/durable-files.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { takeProcessLock } from '../../../../libs/basics/process/process-lock.ts';

/** A reboot empties it, as it removes the links and resets the sysctls. */
const RUN_FOLDER = '/run/berth';

export const networkFolder = (home: string): string => join(home, 'network');
export const ownNamespaceInode = (): number => statSync('/proc/self/ns/net').ino;

const lockName = (): string => `network-${ownNamespaceInode()}`;
const ownerFile = (): string => join(RUN_FOLDER, `owner-of-${lockName()}.json`);

/** Values of sysctls, by their paths under /proc/sys/net. */
export type Sysctls = Readonly<Record<string, string>>;

interface Owner {
  readonly home: string;
  readonly originalSysctls?: Sysctls;
}

/** The right to change the machine's pod network. */
export interface Ownership {
  /** The last owner's home is gone, and its links and rules may still be there. */
  readonly isTakenOver: boolean;
  /** What they were before Berth changed them. Undefined if it has changed none. */
  originalSysctls(): Sysctls | undefined;
  saveOriginalSysctls(sysctls: Sysctls | undefined): Promise<void>;
  /** Keeps the machine for the next process in the same home. */
  close(): Promise<void>;
  /** Leaves the machine to anyone. */
  release(): Promise<void>;
}

async function readOwner(): Promise<Owner | undefined> {
  const saved = await readIfPresent(ownerFile());
  return saved && JSON.parse(saved.toString());
}

export async function ownsMachine(home: string): Promise<boolean> {
  return existsSync(networkFolder(home)) && (await readOwner())?.home === home;
}

async function readOwnerUnlessRival(home: string): Promise<Owner | undefined> {
  const owner = await readOwner();
  if (owner === undefined || owner.home === home || !existsSync(networkFolder(owner.home))) return owner;
  refuse(`the Berth in ${owner.home} has this machine's pod network, until "berth down" is run there`);
}

/** Fails, with the cause, if another home or another process has the machine. */
export async function claimMachine(home: string): Promise<Ownership> {
  // A rival that held the lock even for a moment could make the owner's own start fail.
  await readOwnerUnlessRival(home);
  const lock = await takeProcessLock(RUN_FOLDER, lockName(), "another Berth process has this machine's pod network");
  try {
    const last = await readOwnerUnlessRival(home);
    const isTakenOver = last !== undefined && !(last.home === home && existsSync(networkFolder(home)));
    let originalSysctls = last?.originalSysctls;
    async function save(sysctls: Sysctls | undefined): Promise<void> {
      await writePrivateFile(ownerFile(), JSON.stringify({ home, originalSysctls: sysctls } satisfies Owner));
      originalSysctls = sysctls;
    }
    await makeFolder(networkFolder(home), 0o700);
    await save(originalSysctls);
    return {
      isTakenOver,
      originalSysctls: () => originalSysctls,
      saveOriginalSysctls: save,
      close: lock.release,
      release: () => rm(ownerFile(), { force: true }).finally(lock.release),
    };
  } catch (error) {
    await lock.release();
    throw error;
  }
}
