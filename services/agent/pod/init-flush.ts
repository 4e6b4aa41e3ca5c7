// What init containers write, such as an app's unpacked slug, is used again after a reboot. It counts only once it is
// flushed. That happens beside the pod's start, so the state notes the boot in whose page cache the files are meanwhile.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { bootId } from '../../../libs/basics/process/process-lock.ts';
import type { PodContext } from './pod-context.ts';
import type { PodState } from './pod-state.ts';

/** One flush of the file system is far quicker than one for each file, but may report the failure of another's file. */
const FLUSH = 'sync -f "$0" || find "$0" -xdev -type f -exec sync {} +';

export function wasLostInReboot({ unflushedInBoot }: PodState): boolean {
  return unflushedInBoot !== undefined && unflushedInBoot !== bootId();
}

/** Call it once the init containers have ended. A pod whose files did not reach the disk fails. */
export async function flushInitWork(pod: PodContext, signal: AbortSignal): Promise<void> {
  if (pod.state.unflushedInBoot === undefined) return;
  try {
    await promisify(execFile)('sh', ['-c', FLUSH, pod.identity.folder], { signal });
  } catch (error) {
    const message = `what its init containers wrote did not reach the disk: ${messageOf(error).trim().split('\n').at(-1)}`;
    if (!signal.aborted) pod.fail({ reason: 'FlushFailed', message });
    return;
  }
  pod.state.unflushedInBoot = undefined;
  await pod.changed();
}
