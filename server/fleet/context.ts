import type { Logger } from '../../libs/basics/process/logger.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import type { Teardown } from '../lifecycle/shutdown.ts';
import type { ServerFile } from './server-file.ts';

/** What a server's NATS and etcd are started with. */
export interface ServerContext {
  readonly home: string;
  readonly file: ServerFile;
  readonly keys: ClusterKeys;
  /** The lifetime of their certificates. */
  readonly lifetimeMs: number;
  readonly log: Logger;
  readonly teardown: Teardown;
  readonly signal: AbortSignal;
  /** Stops this server for good, because the other servers have removed it. */
  markRemoved(): void;
}
