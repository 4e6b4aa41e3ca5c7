import type { PodAddress } from './route-table.ts';

/** Beyond this, the client that has been silent for longest is forgotten. */
const CLIENTS_MAX = 65_536;

/** One client of one port of a Service that has session affinity. */
export interface Session {
  readonly key: string;
  readonly seconds: number;
}

/** Where each client's last connection went. */
interface Affinities {
  get(session: Session): PodAddress | undefined;
  set(session: Session, target: PodAddress): void;
}

export function createAffinities(): Affinities {
  /** In order of last use. */
  const sessions = new Map<string, { target: PodAddress; usedAtMs: number }>();
  return {
    get({ key, seconds }) {
      const last = sessions.get(key);
      return last && performance.now() - last.usedAtMs < seconds * 1000 ? last.target : undefined;
    },
    set({ key }, target) {
      sessions.delete(key);
      sessions.set(key, { target, usedAtMs: performance.now() });
      if (sessions.size <= CLIENTS_MAX) return;
      const [oldest = ''] = sessions.keys();
      sessions.delete(oldest);
    },
  };
}
