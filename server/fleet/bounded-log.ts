import { appendFileSync, renameSync, statSync } from 'node:fs';

/** Appends lines to `path`, which becomes `path.1` when it passes `maxBytes`. */
export function openBoundedLog(path: string, maxBytes: number): (line: string) => void {
  let bytes = statSync(path, { throwIfNoEntry: false })?.size ?? 0;
  return (line) => {
    try {
      if (bytes >= maxBytes) {
        bytes = 0;
        renameSync(path, `${path}.1`);
      }
      appendFileSync(path, `${line}\n`, { mode: 0o600 });
      bytes += Buffer.byteLength(line) + 1;
    } catch {
      // A full disk loses the line, and must not end the server.
    }
  };
}
