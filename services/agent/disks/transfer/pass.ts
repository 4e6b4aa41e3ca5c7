import type { Changes } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import type { ByteSpan } from './blocks/spans.ts';
import { PeerError, type PeerLink } from './network/link.ts';

const SPANS_A_FRAME = 10_000;
/** A path has up to 4,096 bytes, each of which may take two. */
const PATHS_A_FRAME = 100;
const BURST_MS = 50;

/** A pass is one round of copying. It brings a copy up to date with its source, as of the moment that it begins. */
export interface PassProgress {
  totalBytes: number;
  checkedBytes: number;
  sentBytes: number;
  /** How many blocks were written, zeros included. */
  writes: number;
  /** Neither node can reach the other, so it goes through api. */
  relayed?: boolean;
}

export interface PassOptions {
  readonly signal: AbortSignal;
  /** Kept up to date as the pass goes. */
  readonly progress: PassProgress;
  readonly bytesPerSecond?: number;
  /** The move that must have sealed the source. */
  readonly sealedBy?: string;
  /** The source is a snapshot. As with a sealed one, whatever changes under the pass is a fault. */
  readonly isSnapshot?: boolean;
}

/** Fills one copy, pass by pass. Its state between passes only saves time, and losing it loses no data. */
export interface PassReceiver {
  /** When it resolves, the copy is on disk. After any error but a PeerError, the copy is not to be trusted. */
  pull(link: PeerLink, options: PassOptions): Promise<void>;
}

export interface LatestFile {
  readonly path: string;
  readonly mtimeSeconds: number;
}

export interface ChangeList extends Pick<Changes, 'version' | 'unknown' | 'bytes'> {
  readonly spans?: readonly ByteSpan[];
  readonly paths?: readonly string[];
  readonly readOnly?: readonly string[];
  readonly deviceNode?: string;
  readonly latest?: LatestFile;
}

export const noProgress = (): PassProgress => ({ totalBytes: 0, checkedBytes: 0, sentBytes: 0, writes: 0 });

export async function sendChanges(link: PeerLink, changes: ChangeList): Promise<void> {
  const { spans = [], paths = [], readOnly = [], ...last } = changes;
  for (const chunk of chunksOf(spans, SPANS_A_FRAME)) await link.send({ case: 'changes', value: { spans: chunk } });
  for (const [field, list] of Object.entries({ paths, readOnly })) {
    for (const chunk of chunksOf(list, PATHS_A_FRAME)) await link.send({ case: 'changes', value: { [field]: chunk } });
  }
  await link.send({ case: 'changes', value: { ...last, last: true } });
}

export async function receiveChanges(link: PeerLink, entriesMax = Infinity): Promise<Required<ChangeList>> {
  const [spans, paths, readOnly]: [ByteSpan[], string[], string[]] = [[], [], []];
  while (true) {
    const { value } = await link.receive('changes');
    for (const span of value.spans) spans.push(span);
    for (const path of value.paths) paths.push(path);
    for (const path of value.readOnly) readOnly.push(path);
    if (spans.length + paths.length + readOnly.length > entriesMax)
      throw new PeerError('DataLoss', 'the source lists too many changes');
    if (value.last) return { ...value, spans, paths, readOnly, latest: value.latest ?? { path: '', mtimeSeconds: 0 } };
  }
}

/** Ends a pass. Fails unless the source is still as the pass required. */
export async function finishPass(link: PeerLink): Promise<void> {
  await link.send({ case: 'finish', value: true });
  await link.receive('end');
}

/** Waits until `bytes` may pass at the given rate, or `until` aborts. Time spent idle earns no burst. */
export type Pacer = (bytes: number, until?: AbortSignal) => Promise<void>;

export function createPacer(bytesPerSecond: number, signal: AbortSignal): Pacer {
  let freeAtMs = 0;
  return async (bytes, until = signal) => {
    if (bytesPerSecond === 0) return;
    freeAtMs = Math.max(freeAtMs, performance.now() - BURST_MS) + (1000 * bytes) / bytesPerSecond;
    if (freeAtMs > performance.now()) await sleep(freeAtMs - performance.now(), until);
  };
}
