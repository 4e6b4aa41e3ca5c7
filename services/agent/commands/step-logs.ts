import { appendFileSync, closeSync, fstatSync, mkdirSync, openSync } from 'node:fs';
import { mkdir, open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { AttemptId, LogRange } from '../../../gen/berth/internal/v1/commands_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { LOG_READ_MAX_BYTES } from '../../../libs/transport/commands/protocol.ts';
import { ignoring } from '../system/catching.ts';
import type { OutputSink } from './capture.ts';
import { type FileRetention, filesToPrune } from './retention.ts';

const SUFFIX = '.log';

interface LogFile extends OutputSink {
  close(): void;
}

/** One file for each operation and step. It is only appended to, so a reader's offset stays valid. */
export interface StepLogs {
  /** Never throws: a log that cannot be written does not fail its step. */
  append(attempt: AttemptId): LogFile;
  /** A step that has not started here has an empty log. */
  read(attempt: AttemptId, range: LogRange): Promise<{ content: Uint8Array; size: bigint }>;
  prune(retention: FileRetention): Promise<void>;
}

export function createStepLogs(folder: string, { limitBytes, log }: { limitBytes: number; log: Logger }): StepLogs {
  const pathOf = ({ operation, step }: AttemptId): string => join(folder, `${operation}.${step}${SUFFIX}`);
  const fullMarker = Buffer.from(`\n[the log has reached its limit of ${limitBytes} bytes; the rest is left out]\n`);

  return {
    append(attempt) {
      let descriptor: number | undefined;
      let size = 0;
      let writable = true;

      function unlessBroken(work: () => void): void {
        try {
          work();
        } catch (err) {
          writable = false;
          log.warn({ err, path: pathOf(attempt) }, 'step log not written');
        }
      }

      unlessBroken(() => {
        mkdirSync(folder, { recursive: true, mode: 0o700 });
        descriptor = openSync(pathOf(attempt), 'a', 0o600);
        size = fstatSync(descriptor).size;
      });
      return {
        // Synchronous, which holds back a fast writer and leaves nothing queued in memory.
        write: (bytes) =>
          unlessBroken(() => {
            if (!writable || descriptor === undefined || size > limitBytes) return;
            const leftBytes = limitBytes - size;
            const kept = bytes.length > leftBytes ? Buffer.concat([bytes.subarray(0, leftBytes), fullMarker]) : bytes;
            appendFileSync(descriptor, kept);
            size += kept.length;
          }),
        close: () =>
          unlessBroken(() => {
            writable = false;
            if (descriptor !== undefined) closeSync(descriptor);
          }),
      };
    },
    async read(attempt, { offset, length }) {
      const file = await open(pathOf(attempt)).catch(ignoring('ENOENT'));
      if (!file) return { content: new Uint8Array(), size: 0n };
      try {
        const { size } = await file.stat();
        const wanted = Math.min(length || LOG_READ_MAX_BYTES, LOG_READ_MAX_BYTES, size - Number(offset));
        if (wanted <= 0) return { content: new Uint8Array(), size: BigInt(size) };
        const { buffer, bytesRead } = await file.read(Buffer.alloc(wanted), 0, wanted, Number(offset));
        return { content: buffer.subarray(0, bytesRead), size: BigInt(size) };
      } finally {
        await file.close();
      }
    },
    async prune(retention) {
      await mkdir(folder, { recursive: true, mode: 0o700 });
      for (const file of await filesToPrune(folder, SUFFIX, retention)) await rm(join(folder, file), { force: true });
    },
  };
}
