import type { Bus } from '../../libs/bus/bus.ts';
import type { Logger } from '../../libs/log/logger.ts';
import type { Channel } from '../../libs/rpc/client.ts';
import type { RpcServer } from '../../libs/rpc/server.ts';
import type { Store } from '../../libs/store/store.ts';
import type { AuditLog } from './audit/audit-log.ts';
import type { Gates } from './credentials.ts';
import type { Views } from './views.ts';

/** What each of api's gRPC services is built from. */
export interface Api {
  readonly bus: Bus;
  readonly log: Logger;
  readonly store: Store;
  readonly server: RpcServer;
  readonly gates: Gates;
  readonly audit: AuditLog;
  readonly views: Views;
  /** To the leader of another service, by its name. Api closes it. */
  channelTo(role: string): Channel;
}
