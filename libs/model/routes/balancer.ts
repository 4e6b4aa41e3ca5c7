import { Socket } from 'node:net';
import { finished } from 'node:stream';
import { sleep } from '../../basics/async/wait.ts';
import { joinHostPort } from '../../basics/net/address.ts';
import { createAffinities, type Session } from './affinity.ts';
import type { PodAddress } from './route-table.ts';

const CONNECT_TIMEOUT_MS = 2_000;
/** Node then sends ten probes, a second apart, before it gives the connection up. */
const SILENCE_BEFORE_PROBES_MS = 30_000;
const ATTEMPTS_MAX = 8;
/** For this long after a failure, a pod is tried only after all others. */
const FAILED_FOR_MS = 3_000;
/** When every known pod has failed, how long to wait for the routes to name a replacement. */
const ROUTES_WAIT_MS = 200;

export interface Balancer {
  /**
   * The pods to try for one request, round robin, each at most once. Taking another marks the previous one as failed.
   * `current` is read again each time, since the routes may have changed. A session starts with its last pod.
   */
  attempts(current: () => readonly PodAddress[], session?: Session): AsyncIterable<PodAddress>;
}

const addressOf = ({ host, port }: PodAddress): string => joinHostPort(host, port);

export function createBalancer(): Balancer {
  const nextIndexes = new WeakMap<readonly PodAddress[], number>();
  const recentlyFailed = new Set<string>();
  const affinities = createAffinities();

  function markFailed(address: string): void {
    if (recentlyFailed.has(address)) return;
    recentlyFailed.add(address);
    setTimeout(() => recentlyFailed.delete(address), FAILED_FOR_MS).unref();
  }

  function pick(targets: readonly PodAddress[], tried: ReadonlySet<string>): PodAddress | undefined {
    // A random start keeps all routers from picking the same pod after a change.
    const first = nextIndexes.get(targets) ?? Math.floor(Math.random() * targets.length);
    let lastResort: PodAddress | undefined;
    for (let offset = 0; offset < targets.length; offset++) {
      const index = (first + offset) % targets.length;
      const target = targets[index];
      if (target === undefined || tried.has(addressOf(target))) continue;
      if (recentlyFailed.has(addressOf(target))) lastResort ??= target;
      else {
        nextIndexes.set(targets, index + 1);
        return target;
      }
    }
    return lastResort;
  }

  function resume(session: Session, targets: readonly PodAddress[]): PodAddress | undefined {
    const last = affinities.get(session);
    return last && targets.find(({ host, port }) => host === last.host && port === last.port);
  }

  return {
    async *attempts(current, session) {
      const tried = new Set<string>();
      while (tried.size < ATTEMPTS_MAX) {
        let target = (session && tried.size === 0 && resume(session, current())) || pick(current(), tried);
        if (target === undefined && tried.size > 0) {
          await sleep(ROUTES_WAIT_MS);
          target = pick(current(), tried);
        }
        if (target === undefined) return;
        if (session) affinities.set(session, target);
        yield target;
        tried.add(addressOf(target));
        markFailed(addressOf(target));
      }
    },
  };
}

/** Destroys `socket` if it connects too slowly or its peer vanishes. A machine that is off sends no reset. */
export function failOnSilence(socket: Socket): void {
  socket.setKeepAlive(true, SILENCE_BEFORE_PROBES_MS);
  const timer = setTimeout(() => socket.destroy(new Error('timed out connecting')), CONNECT_TIMEOUT_MS);
  socket.once('connect', () => clearTimeout(timer)).once('close', () => clearTimeout(timer));
}

type Done = (error?: Error | null) => void;

/**
 * A connection to a pod that is read to its end even after a write has failed. A pod may answer and hang up without
 * reading what it is sent, and Node would destroy the socket at the next write, with that answer unread in it.
 */
class PodSocket extends Socket {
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

export function connectTo(target: PodAddress): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const socket = new PodSocket({ allowHalfOpen: true }).setNoDelay().connect(target);
    failOnSilence(socket);
    socket.on('error', reject).once('connect', () => resolve(socket));
  });
}
