import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { create } from '@bufbuild/protobuf';
import { type FileEntry, type FileRange, FileRangeSchema } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { BerthError } from '../../../../libs/errors/berth-error.ts';
import { BLOCK_BYTES, digestOf, hashesOf, isSame, pathUnder, writeAll, writeSparsely, zeros } from './blocks.ts';
import type { Source } from './source.ts';

/** A question covers this much data, and must itself stay under the 64 KiB that api relays in one piece. */
const BATCH_DATA_BYTES = 32 * 1024 * 1024;
const BATCH_QUESTION_BYTES = 32 * 1024;

export interface WantedFile {
  readonly entry: FileEntry;
  /** It was just made, so it holds only zeros. */
  readonly fresh: boolean;
}

export interface FetchOptions {
  readonly signal: AbortSignal;
  /** Hears of each block that arrives, and may hold the next one back. */
  onBlock(bytes: number): Promise<void>;
  onChecked(bytes: number): void;
}

interface Asked {
  readonly file: WantedFile;
  readonly range: FileRange;
}

function* batchesOf(files: readonly WantedFile[]): Iterable<Asked[]> {
  let batch: Asked[] = [];
  let [dataBytes, questionBytes] = [0, 0];
  for (const file of files) {
    const { path, size, inode } = file.entry;
    for (let offset = 0n; offset < size; offset += BigInt(BATCH_DATA_BYTES)) {
      const length = Math.min(BATCH_DATA_BYTES, Number(size - offset));
      batch.push({ file, range: create(FileRangeSchema, { path, offset, length, inode }) });
      dataBytes += length;
      questionBytes += 2 * path.length + 48 + 34 * Math.ceil(length / BLOCK_BYTES);
      if (dataBytes < BATCH_DATA_BYTES && questionBytes < BATCH_QUESTION_BYTES) continue;
      yield batch;
      [batch, dataBytes, questionBytes] = [[], 0, 0];
    }
  }
  if (batch.length > 0) yield batch;
}

/**
 * Makes the content of files that already have the right size equal the source's. Whatever is written is read back and
 * checked against the source's digest. Returns the paths that the source no longer has.
 */
export async function fetchContents(
  top: string,
  { source, files }: { source: Source; files: readonly WantedFile[] },
  { signal, onBlock, onChecked }: FetchOptions,
): Promise<Set<string>> {
  const vanished = new Set<string>();
  // A block volume's own path may be a link to its device.
  const openFile = ({ path }: FileRange): Promise<FileHandle> =>
    open(pathUnder(top, path), constants.O_RDWR | (path ? constants.O_NOFOLLOW : 0));

  for (const batch of batchesOf(files)) {
    for (const { range } of batch.filter(({ file }) => !file.fresh)) {
      const file = await openFile(range);
      range.have = await hashesOf(file, range).finally(() => file.close());
    }
    const unverified = new Set(batch.map(({ range }) => range));
    let writing: FileHandle | undefined;
    // Of the range being read. Under a low cap a range takes minutes, so it is counted as its blocks come.
    let countedBytes = 0;
    const countUpTo = (bytes: number): void => {
      onChecked(bytes - countedBytes);
      countedBytes = bytes;
    };
    try {
      for await (const piece of source.read([...unverified])) {
        signal.throwIfAborted();
        const { range } = batch[piece.range] ?? {};
        const start = piece.block * BLOCK_BYTES;
        if (range === undefined || start + piece.data.length > range.length) {
          throw new BerthError('DataLoss', 'the source sent a block that was not asked for');
        }
        if (piece.digest.length === 0) {
          writing ??= await openFile(range);
          const data = piece.data.length > 0 ? piece.data : zeros(Math.min(BLOCK_BYTES, range.length - start));
          await (range.have[piece.block]?.length ? writeAll : writeSparsely)(
            writing,
            data,
            Number(range.offset) + start,
          );
          countUpTo(start + data.length);
          await onBlock(piece.data.length);
          continue;
        }
        const hashes = writing ? await hashesOf(writing, range) : range.have;
        await writing?.close();
        writing = undefined;
        const all = Array.from({ length: Math.ceil(range.length / BLOCK_BYTES) }, (_, at) => hashes[at] ?? zeros(0));
        if (!isSame(digestOf(all), piece.digest)) {
          throw new BerthError('DataLoss', `the copy of ${JSON.stringify(range.path || '/')} fails its checksum`);
        }
        unverified.delete(range);
        countUpTo(range.length);
        countedBytes = 0;
      }
    } finally {
      await writing?.close();
    }
    for (const { path } of unverified) vanished.add(path);
  }
  return vanished;
}
