import { stat, writeFile } from 'node:fs/promises';
import { BerthError, errnoOf, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { destinationOf } from '../../libs/basics/files/destination.ts';
import { type FileContent, replaceFile, writeFlushed } from '../../libs/basics/files/durable-files.ts';
import { printable } from '../../libs/basics/text/wording.ts';

function explain(file: string, cause: unknown): unknown {
  if (cause instanceof BerthError || errnoOf(cause) === undefined) return cause;
  const message = printable(`cannot write ${file}: ${messageOf(cause).split(',')[0]}`);
  return new BerthError('FailedPrecondition', message, { cause });
}

/** Replaces a file that the user named. `write` must write and flush the temporary file that it is given. */
export async function replaceOutput<Result>(file: string, write: (draft: string) => Promise<Result>): Promise<Result> {
  try {
    return await replaceFile((await destinationOf(file)).path, write);
  } catch (cause) {
    throw explain(file, cause);
  }
}

/** Replaces a file atomically with one that only its owner can read. A pipe or a device is written to directly. */
export async function writeOutput(file: string, content: FileContent): Promise<void> {
  const existing = await stat(file).catch(() => undefined);
  if (!existing || existing.isFile()) return replaceOutput(file, (draft) => writeFlushed(draft, content));
  await writeFile(file, content).catch((cause) => Promise.reject(explain(file, cause)));
}

/** For `catch`: throws an error about a file that the user named. */
export function cannotRead(file: string): (cause: unknown) => never {
  return (cause) => {
    throw new BerthError('FailedPrecondition', `cannot read ${file}: ${messageOf(cause)}`, { cause });
  };
}
