// DNS over TCP, where each message comes after its length.

import type { Socket } from 'node:net';
import { setImmediate } from 'node:timers/promises';

const LENGTH_BYTES = 2;
const QUERY_BYTES_MAX = 4096;
const PIPELINED_MAX = 16;

export function frame(message: Buffer): Buffer {
  return Buffer.concat([Buffer.from([message.length >> 8, message.length & 255]), message]);
}

/** Ends when the peer has no more to send, and leaves the socket open for writing. */
export async function* readFrames(socket: Socket, bytesMax: number): AsyncGenerator<Buffer> {
  let unread = Buffer.alloc(0);
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= LENGTH_BYTES) {
      const length = unread.readUInt16BE(0);
      if (length > bytesMax) throw new RangeError(`a message of ${length} bytes is too long`);
      if (unread.length < LENGTH_BYTES + length) break;
      yield unread.subarray(LENGTH_BYTES, LENGTH_BYTES + length);
      unread = unread.subarray(LENGTH_BYTES + length);
    }
  }
}

/** Answers each query as soon as it can, in any order. `respond` gives undefined for a message that is no query. */
export async function serveConnection(
  socket: Socket,
  respond: (message: Buffer) => Promise<Buffer | undefined>,
  idleMs: number,
): Promise<void> {
  // Only a whole query puts this off, so sending or reading a byte at a time holds no connection.
  const idle = setTimeout(() => socket.destroy(), idleMs);
  socket.once('close', () => clearTimeout(idle));
  const pending = new Set<Promise<unknown>>();
  async function answer(message: Buffer): Promise<void> {
    const response = await respond(message);
    if (response) await new Promise((resolve) => socket.write(frame(response), resolve));
    else socket.destroy();
  }
  try {
    for await (const message of readFrames(socket, QUERY_BYTES_MAX)) {
      if (socket.destroyed) return;
      idle.refresh();
      const answered: Promise<unknown> = answer(message).then(() => pending.delete(answered));
      pending.add(answered);
      if (pending.size >= PIPELINED_MAX) await Promise.race(pending);
      // One read may hold thousands of queries, and the rest of the agent must get its turn between them.
      await setImmediate();
    }
    await Promise.all(pending);
    socket.end();
  } catch {
    // The client broke the connection or the protocol, which only it needs to know.
    socket.destroy();
  }
}
