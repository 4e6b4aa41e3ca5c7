import { Socket } from 'node:net';
import { finished } from 'node:stream';

type Done = (error?: Error | null) => void;

/**
 * A connection to a pod that is read to its end even after a write has failed. A pod may answer and hang up without
 * reading what it is sent, and Node would destroy the socket at the next write, with that answer unread in it.
 */
export class PodSocket extends Socket {
  #hasFailed = false;

  override _write(chunk: unknown, encoding: BufferEncoding, done: Done): void {
    super._write(chunk, encoding, this.#ignoringError(done));
  }

  override _writev(chunks: { chunk: unknown; encoding: BufferEncoding }[], done: Done): void {
    super._writev?.(chunks, this.#ignoringError(done));
  }

  #ignoringError(done: Done): Done {
    return (error) => {
      if (error && !this.#hasFailed) {
        this.#hasFailed = true;
        finished(this, { writable: false }, () => this.destroy());
      }
      done();
    };
  }
}
