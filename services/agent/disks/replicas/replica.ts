import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { createLimiter, type Limiter } from '../../../../libs/basics/async/limiter.ts';
import { backoffMs, createScope, type Deferred } from '../../../../libs/basics/async/wait.ts';
import { hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { PeerError } from '../transfer/network/link.ts';
import { createPacer, noProgress, type Pacer, type PassProgress } from '../transfer/pass.ts';
import { ReplicaFiles } from './replica-files.ts';
import type { WholeCopies } from './whole-copies.ts';

const RETRY = { firstMs: 100, maxMs: 2_000 };
/** Each try on a disk that fails may cost the primary a capture. */
const RETRY_AFTER_FAULT = { firstMs: 500, maxMs: 30_000 };
/** A move's cap lapses this long after its last step, since a move that is cancelled sends this node none. */
const CAP_LAPSE_MS = 30_000;

/** What the replicas on a node share. */
export interface ReplicaContext extends DiskContext {
  readonly wholeCopies: WholeCopies;
  /** The node's cap on builds and rebuilds, or 0. */
  readonly rebuildBandwidth: number;
  /** Has an offer sent at once. */
  reportSoon(): void;
}

/** A move's wish for a pass that begins now. */
export interface Demand extends Deferred<void> {
  readonly sealedBy: string;
}

/** A copy on this node that the PodSnapshot lists as a Replica. */
export class Replica {
  readonly uid: string;
  readonly id: string;
  readonly files: ReplicaFiles;
  /** Held by whatever uses its files. Unlike the volume's lock, it may be held while the primary is waited for. */
  readonly lock: Limiter = createLimiter(1);
  volume: PersistentVolume;
  /** Set once a reconcile has made or found its files, for the generation and the size that it is to follow. */
  record: CopyRecord | undefined;
  /** A reconcile has ended, so what it reports is known. */
  isKnown = false;
  /** The last reconcile found its files, and a record that says they are this replica's. */
  isFound = false;
  obeyedFence = '';
  problem = '';
  failed = false;
  work: 'pass' | 'build' | undefined;
  /** On `performance.now`. */
  dueAtMs = 0;
  /** Its last pass or poll found nothing new. */
  wasIdle = false;
  /** If a newer capture came before its last pass could end, how fast that pass went. */
  overtakenAtMsPerByte: number | undefined;
  demand: Demand | undefined;
  progress: PassProgress = noProgress();
  readonly #context: ReplicaContext;
  #scope: AbortController;
  #failures = 0;
  #cap: { bytesPerSecond: number; pace: Pacer; untilMs: number } | undefined;

  constructor(context: ReplicaContext, volume: PersistentVolume, { id }: VolumeCopy) {
    [this.#context, this.volume, this.uid, this.id] = [context, volume, metaOf(volume).uid, id];
    this.files = new ReplicaFiles(context.copies.directories.clones, context.wholeCopies, { volume: this.uid, id });
    this.#scope = createScope(context.signal);
  }

  /** Aborts whenever the work under way has to end. */
  get signal(): AbortSignal {
    return this.#scope.signal;
  }

  get primary(): string {
    return this.volume.spec?.allocation?.node ?? '';
  }

  get generation(): number {
    return this.volume.spec?.dataGeneration ?? 0;
  }

  get intervalMs(): number {
    return Math.max(RETRY.firstMs, this.volume.spec?.replication?.intervalMilliseconds ?? 0);
  }

  /** The id of the fence that names this node, if any. */
  get fence(): string {
    const fence = this.volume.spec?.replication?.fence;
    return fence?.node === this.#context.node ? fence.id : '';
  }

  /** How a query or a read names it. */
  identity(sealedBy = '') {
    const whole = this.files.whole?.version ?? '';
    const since = this.files.draft?.version ?? whole;
    return { volume: this.uid, id: this.id, generation: this.generation, since, whole, sealedBy };
  }

  /** Ends the work under way. None begins until a reconcile has set `record` again. */
  interrupt(): void {
    this.#scope.abort();
    [this.#scope, this.record, this.wasIdle, this.dueAtMs] = [createScope(this.#context.signal), undefined, false, 0];
  }

  /** For one that is no longer listed. */
  stop(): void {
    this.#scope.abort();
    this.record = undefined;
    this.demand?.reject(new PeerError('Aborted', 'it is no longer a replica'));
  }

  /** A build that is under way counts as part of the pass that is asked for. */
  showProgressIn(progress: PassProgress): void {
    this.progress = Object.assign(progress, { totalBytes: this.files.draft?.leftBytes ?? 0 });
  }

  capAt(bytesPerSecond: number): void {
    const pace =
      this.#cap?.bytesPerSecond === bytesPerSecond ? this.#cap.pace : createPacer(bytesPerSecond, this.#context.signal);
    this.#cap = { bytesPerSecond, pace, untilMs: performance.now() + CAP_LAPSE_MS };
  }

  /** That of a move which is bound for it. */
  get cap(): { bytesPerSecond: number; pace: Pacer } | undefined {
    return this.#cap?.bytesPerSecond && this.#cap.untilMs > performance.now() ? this.#cap : undefined;
  }

  /** Runs work on its files. Any error that is not the peer's is this replica's fault, and voids its draft. */
  async onDisk<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      return await work();
    } catch (error) {
      if (error instanceof PeerError) throw error;
      this.files.distrustClone();
      this.noteFault(error);
      throw new PeerError('FailedPrecondition', `the replica of ${metaOf(this.volume).name}: ${messageOf(error)}`);
    }
  }

  noteFault(err: unknown): void {
    if (!this.failed) this.#context.log.warn({ err, volume: this.uid }, 'replica has failed');
    if (!this.failed) this.#context.reportSoon();
    [this.failed, this.problem, this.wasIdle] = [true, messageOf(err), false];
    this.dueAtMs = performance.now() + backoffMs(++this.#failures, RETRY_AFTER_FAULT);
  }

  /** For a cause that lies elsewhere. */
  noteProblem(error: unknown): void {
    this.demand?.reject(error);
    this.demand = undefined;
    if (!this.failed) this.problem = messageOf(error);
    const waitMs = backoffMs(
      this.failed ? 1 : ++this.#failures,
      hasCode(error, 'Aborted', 'Unavailable') ? RETRY : RETRY_AFTER_FAULT,
    );
    this.dueAtMs = Math.max(this.failed ? this.dueAtMs : 0, performance.now() + Math.min(waitMs, this.intervalMs));
  }

  noteSuccess(): void {
    if (this.failed) this.#context.reportSoon();
    [this.failed, this.problem, this.#failures] = [false, '', 0];
  }
}
