// The words that a run leaves for its status. The limits are Kubernetes'.

import { constants } from 'node:fs';
import { chmod, mkdir, open, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import { createScope, settlesWithin } from '../../../../libs/basics/async/wait.ts';
import type { Exit, Run, Runtime } from '../../runtimes/runtime.ts';

const FILE_MAX_BYTES = 4096;
const POD_MAX_BYTES = 12 * 1024;
const LOG_TAIL = { lines: 80, bytes: 2048, waitMs: 5_000 };
const NOTHING: Buffer = Buffer.alloc(0);

const pathOf = ({ pod, container }: Run): string => join(pod.folder, 'termination', container);

/** Returns the path of an empty file that any user may write. It is a new one, whatever the last run did to its own. */
export async function createTerminationLog(run: Run): Promise<string> {
  const path = pathOf(run);
  await mkdir(dirname(path), { recursive: true });
  await rm(path, { force: true, recursive: true });
  await writeFile(path, '', { flag: 'wx' });
  await chmod(path, 0o666);
  return path;
}

/** The run was given the file, so the agent follows no link there, waits for no pipe, and reads only the end. */
async function fileTail(path: string): Promise<Buffer> {
  const file = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    const stats = await file.stat();
    if (!stats.isFile()) return NOTHING;
    const position = Math.max(0, stats.size - FILE_MAX_BYTES);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(FILE_MAX_BYTES), 0, FILE_MAX_BYTES, position);
    return buffer.subarray(0, bytesRead);
  } finally {
    await file.close();
  }
}

/** What has been read when the runtime fails or stalls is enough. */
async function logTail(run: Run, runtime: Pick<Runtime, 'logs'>): Promise<Buffer> {
  const scope = createScope();
  let tail = NOTHING;
  const read = async (): Promise<void> => {
    for await (const chunk of runtime.logs(run, { tailLines: LOG_TAIL.lines, signal: scope.signal })) {
      tail = Buffer.concat([tail, chunk]).subarray(-LOG_TAIL.bytes);
    }
  };
  await settlesWithin(
    LOG_TAIL.waitMs,
    read().catch(() => {}),
  );
  scope.abort();
  return tail;
}

/** The end of `bytes` as text, without the control characters that would act on a reader's terminal. */
function asText(bytes: Buffer, maxBytes: number): string {
  // Decoding comes first, since each invalid byte becomes three.
  const clean = Buffer.from(bytes.toString().replace(/(?![\n\t])\p{Cc}/gu, ''));
  const end = clean.subarray(Math.max(0, clean.length - maxBytes)).toString();
  return end.replace(/^\uFFFD+/, '').trimEnd();
}

interface MessageSources {
  readonly spec: Pick<Container, 'terminationMessagePolicy'>;
  readonly exit: Pick<Exit, 'code'>;
  /** How many containers the pod has. They share its limit equally. */
  readonly containers: number;
  readonly runtime: Pick<Runtime, 'logs'> | undefined;
}

/** Empty if the run left none that can be read. Never rejects. */
export async function readTerminationMessage(run: Run, sources: MessageSources): Promise<string> {
  const { spec, exit, containers, runtime } = sources;
  const written = await fileTail(pathOf(run)).catch(() => NOTHING);
  const fallsBack =
    written.length === 0 && exit.code !== 0 && spec.terminationMessagePolicy === 'FallbackToLogsOnError';
  const bytes = fallsBack && runtime ? await logTail(run, runtime) : written;
  return asText(bytes, Math.min(FILE_MAX_BYTES, Math.floor(POD_MAX_BYTES / containers)));
}
