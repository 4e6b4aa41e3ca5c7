import type { KeyedLimiter } from '../../libs/basics/async/limiter.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import type { WriteRequest } from '../../libs/decisions/kinds/requests.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { Channel } from '../../libs/transport/rpc/client.ts';
import type { Store } from '../../libs/transport/store/store.ts';
import type { AuditLog } from './audit/audit-log.ts';
import type { Authenticator } from './auth/authenticator.ts';
import type { Authorizer } from './auth/authorizer.ts';
import type { GuardedServer } from './auth/guard.ts';
import type { ApiCaches } from './resources/reads/cache/caches.ts';

/** What each of api's gRPC services is built from. */
export interface Api extends Authorizer {
  readonly bus: Bus;
  readonly log: Logger;
  readonly store: Store;
  readonly server: GuardedServer;
  readonly authenticate: Authenticator;
  readonly audit: AuditLog;
  readonly caches: ApiCaches;
  /** By namespace. Writes that have lost a race try again one at a time, so that they do not race each other again. */
  readonly retries: KeyedLimiter;
  readonly completeRanges: WriteRequest['completeRanges'];
  /** To the leader of another service, by its name. Api closes it. */
  channelTo(role: string): Channel;
}
