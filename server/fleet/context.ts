import type { Logger } from '../../libs/basics/process/logger.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import type { Teardown } from '../lifecycle/shutdown.ts';
import type { ServerFile } from './server-file.ts';

/** What each part of a server is started with. */
export interface Site {
  readonly home: string;
  readonly file: ServerFile;
  readonly keys: ClusterKeys;
  /** Of the certificates that it issues. */
  readonly lifetimeMs: number;
  readonly log: Logger;
  readonly teardown: Teardown;
  readonly signal: AbortSignal;
  /** Stops this server for good: the others have gone on without it. */
  wasRemoved(): void;
}
