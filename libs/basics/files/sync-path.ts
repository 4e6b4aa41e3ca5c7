import { open } from 'node:fs/promises';

/** Flushes a file or a folder to disk. A new or renamed file outlasts a power cut only once its folder is flushed. */
export async function syncPath(path: string): Promise<void> {
  const file = await open(path, 'r');
  await file.sync().finally(() => file.close());
}
