import { existsSync, statSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { makeFolder } from '../../../../libs/basics/files/durable-files.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { takeProcessLock } from '../../../../libs/basics/process/process-lock.ts';
import { NODE_LINK } from '../machine-view.ts';
import { linkExists, type SysctlRecord, type Sysctls } from './sysctls.ts';

/** A reboot empties it, as it removes the links and resets the sysctls. */
const RUN_FOLDER = '/run/berth';

export const networkFolder = (home: string): string => join(home, 'network');
export const ownerFileOf = (inode: number): string => join(RUN_FOLDER, `owner-of-network-${inode}.json`);
export const ownNamespaceInode = (): number => statSync('/proc/self/ns/net').ino;

const lockName = (): string => `network-${ownNamespaceInode()}`;
const ownerFile = (): string => ownerFileOf(ownNamespaceInode());

interface Owner {
  readonly home: string;
  readonly originalSysctls?: Sysctls;
}

/** The right to change the machine's pod network. */
export interface Ownership extends SysctlRecord {
  /** The last owner's home is gone, and its links and rules may still be there. */
  readonly isTakenOver: boolean;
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
    // Without the link, the last owner's claim may be on an ended namespace whose inode this one was given.
    let originalSysctls = isTakenOver && !linkExists(NODE_LINK) ? undefined : last?.originalSysctls;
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
