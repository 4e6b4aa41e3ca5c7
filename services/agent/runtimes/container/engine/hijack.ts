import type { Socket } from 'node:net';
import { PassThrough, type Writable } from 'node:stream';
import { dial, type Engine } from './engine.ts';

/** Takes over the connection of a call, which then carries the session until `signal` aborts. */
export async function hijack(
  engine: Engine,
  call: { path: string; options: object; file?: Buffer },
  signal: AbortSignal,
): Promise<Socket> {
  // Aborting the call would leave it unknown whether the engine has started a command.
  const socket = await dial<Socket>(engine, { ...call, method: 'POST', hijack: true, isStream: true });
  const hangUp = (): unknown => socket.destroy();
  socket.on('error', hangUp).once('close', () => signal.removeEventListener('abort', hangUp));
  if (signal.aborted) hangUp();
  signal.addEventListener('abort', hangUp);
  return socket;
}

/** Input that arrives after the session is over is dropped, as a pipe to a finished process would drop it. */
export function inputTo(socket: Socket, { end = true } = {}): Writable {
  const stdin = new PassThrough();
  stdin.pipe(socket, { end }).once('close', () => stdin.resume());
  return stdin;
}

/** A connection to the streams of a container's main process, which need not have started. */
export function attachSocket(engine: Engine, id: string, stdin: boolean, signal: AbortSignal): Promise<Socket> {
  const query = { stream: true, stdout: true, stderr: true, stdin };
  // Without an empty body, dockerode would send the query as one, and the container would read it as input.
  return hijack(engine, { path: `/containers/${id}/attach?`, options: query, file: Buffer.alloc(0) }, signal);
}
