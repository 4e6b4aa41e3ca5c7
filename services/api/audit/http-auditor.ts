import type { Exchange } from '../transport/http/server.ts';
import { type Actor, failureOf, isRefusal, type Remark } from './audit-log.ts';
import { objectName } from './policy.ts';
import type { AuditOptions } from './rpc-auditor.ts';

/** What only the handler knows. */
export type RequestRemark = Remark & { readonly actor?: Actor };

export interface RequestAudit {
  readonly action: string;
  /** Recorded only when refused. */
  readonly routine?: boolean;
}

/** Runs the handler of one of the platform's HTTP routes, and records it. */
export async function auditRequest(
  { audit, authenticate }: AuditOptions,
  { action: usual, routine }: RequestAudit,
  { params, query, token, peer }: Exchange,
  handle: () => Promise<unknown>,
): Promise<void> {
  // A push is refused at its first request, which only asks what the repository holds.
  const action = query.get('service') === 'git-receive-pack' ? 'git.Push' : usual;
  const objects = params.app ? [objectName({ kind: 'App', namespace: params.namespace, name: params.app })] : [];
  const common = { atMs: Date.now(), source: peer, action, objects };
  const identify = (): Promise<Actor | undefined> => authenticate(token).catch(() => undefined);
  // Asked first, since a push may outlast its token.
  const actor = routine ? undefined : await identify();
  try {
    const remark = (await handle()) as RequestRemark | undefined;
    if (!routine) audit.record({ ...common, actor, ...remark, outcome: remark?.outcome ?? 'Ok' });
  } catch (error) {
    const failure = failureOf(error);
    // Git always tries without a credential first.
    const isNews = routine
      ? isRefusal(failure.outcome) && token !== ''
      : actor !== undefined || isRefusal(failure.outcome);
    if (isNews) audit.record({ ...common, actor: actor ?? (await identify()), ...failure });
    throw error;
  }
}
