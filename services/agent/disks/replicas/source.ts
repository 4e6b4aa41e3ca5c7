import { createLimiter, type Limiter } from '../../../../libs/basics/async/limiter.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { replicasOf } from '../../../../libs/model/volumes/copies.ts';
import { COPIES_MAX } from '../../../../libs/model/volumes/replication.ts';
import { type Capture, stampOf } from '../capture/captures.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { BlockReader } from '../transfer/blocks/block-reader.ts';
import type { PeerLink } from '../transfer/network/link.ts';
import { appended, type ChangeLog, newEpoch, sequenceOf, startLog, trimmed, versionOf } from './change-log.ts';
import type { SavedLogs, StampedLog } from './saved-logs.ts';

/** Each replica's node has at most a poll and a pass waiting, unless the disk hangs. */
const CHECKS_MAX = 2 * COPIES_MAX;

/** Shared by the volumes whose clones hold the same instant. */
export interface Instant {
  /** On the boot clock, and no later than the truth. */
  readonly atMs: number;
}

export interface Captured extends StampedLog, Pick<Capture, 'clone' | 'bytes'> {
  readonly volumeBytes: number;
  readonly instant: Instant;
}

/** A primary copy as its replicas see it: its one clone, and the log that leads up to that. */
export class Source {
  readonly id: string;
  /** Held by a capture, and by each read of a batch. No replica's link is waited for with it held. */
  readonly cloneLock: Limiter = createLimiter(1);
  /** The passes that would like the clone left alone, each until a time on `performance.now`. */
  readonly holds = new Map<PeerLink, number>();
  /** The links that have the clone open, and when each will have closed it. */
  readonly readers = new Map<PeerLink, Promise<unknown>>();
  /** Undefined until this process has made a capture, and while it makes one. */
  captured: Captured | undefined;
  readonly #context: DiskContext;
  readonly #logs: SavedLogs;
  #epoch = newEpoch();
  /** By replica, the versions that it may yet ask for changes since. */
  #needed = new Map<string, readonly string[]>();
  #known: StampedLog | undefined;
  readonly #checkInTurn = createLimiter(1);
  #checks = 0;

  constructor(context: DiskContext, logs: SavedLogs, id: string) {
    [this.#context, this.#logs, this.id] = [context, logs, id];
  }

  noteNeeded(replica: string, versions: readonly string[]): void {
    this.#needed.set(replica, versions);
  }

  /** Whether the volume is still as its clone. It takes no lock, and a disk that hangs ties up only one thread. */
  async isUnchanged(record: CopyRecord): Promise<boolean> {
    const { captured } = this;
    if (!captured || this.#checks >= CHECKS_MAX) return false;
    this.#checks++;
    const isUnchanged = await this.#checkInTurn(() => this.#context.copies.captures.isUnchanged(record)).catch(
      () => false,
    );
    this.#checks--;
    return isUnchanged && this.captured?.stamp === captured.stamp;
  }

  /** Adds a capture to the log. Call it with both locks held. */
  async noteCapture(
    record: CopyRecord,
    { clone, bytes, changed, since, stamp }: Capture,
    instant: Instant,
  ): Promise<void> {
    const known = this.#known ?? (await this.#logs.read(this.id));
    const continues = known?.stamp === since && changed !== undefined;
    // A new log counts from zero. Under the same epoch it would repeat versions that a replica may still hold.
    if (!continues) this.#epoch = newEpoch();
    const log = continues ? appended(this.#trimmed(known.log), this.#epoch, changed) : startLog();
    const sealedBy = this.#context.usersOf(this.id).length === 0 ? record.move : undefined;
    this.#known = { log, stamp, sealedBy };
    this.captured = { ...this.#known, clone, bytes, volumeBytes: record.bytes, instant };
    await this.#logs
      .save(this.id, this.#known)
      .catch((err) => this.#context.log.warn({ err, volume: this.id }, 'change log not saved'));
  }

  /** Its batches are each of one version, and of none earlier than the present one. */
  openReader(): Promise<BlockReader> {
    const capturedOrFail = (): Captured => {
      if (this.captured) return this.captured;
      throw new BerthError('Aborted', 'its primary copy has no capture');
    };
    const guard: Limiter = (read) => this.cloneLock(() => capturedOrFail() && read());
    return guard(async () => BlockReader.open(capturedOrFail().clone, guard));
  }

  /** Whether the clone holds this version. Call it after the reads that it is to vouch for. */
  async isAt(version: string): Promise<boolean> {
    const captured = await this.cloneLock(async () => this.captured);
    return !!captured && versionOf(captured.log) === version && captured.stamp === (await stampOf(captured.clone));
  }

  /** Resolves once nothing has the clone open. */
  async close(): Promise<void> {
    await this.cloneLock(async () => {
      this.captured = undefined;
    });
    for (const link of this.readers.keys()) link.stream.destroy();
    await Promise.allSettled(this.readers.values());
  }

  /** All of the log is kept for a replica that has not been heard from. */
  #trimmed(log: ChangeLog): ChangeLog {
    const ids = replicasOf(this.#context.wanted().volumes.get(this.id)?.spec).map(({ id }) => id);
    this.#needed = new Map([...this.#needed].filter(([id]) => ids.includes(id)));
    if (this.#needed.size < ids.length) return log;
    const versions = [versionOf(log), ...[...this.#needed.values()].flat()];
    return trimmed(log, Math.min(...versions.map((version) => sequenceOf(log, version) ?? Infinity)));
  }
}
