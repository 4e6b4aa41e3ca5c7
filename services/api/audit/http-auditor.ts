import type { Exchange } from '../transport/http/server.ts';
import { type AuditActor, type AuditSummary, failureSummary, isRefusal } from './audit-log.ts';
import { objectName } from './policy.ts';
import type { AuditorOptions } from './rpc-auditor.ts';

/** What a route's handler may return, to add to its entry. */
export type HttpAuditSummary = AuditSummary & { readonly actor?: AuditActor };

export interface HttpAuditRule {
  readonly action: string;
  /** True for a route that is recorded only when it is refused. */
  readonly onlyIfRefused?: boolean;
}

/** Runs the handler of one of the platform's HTTP routes, and records it. */
export async function auditHttpRequest(
  { audit, authenticate }: AuditorOptions,
  rule: HttpAuditRule,
  { params, query, token, peer }: Exchange,
  handle: () => Promise<unknown>,
): Promise<void> {
  const { onlyIfRefused } = rule;
  // A push is refused at its first request, which only asks what the repository holds.
  const action = query.get('service') === 'git-receive-pack' ? 'git.Push' : rule.action;
  const objects = params.app ? [objectName({ kind: 'App', namespace: params.namespace, name: params.app })] : [];
  const common = { atMs: Date.now(), source: peer, action, objects };
  const identify = (): Promise<AuditActor | undefined> => authenticate(token).catch(() => undefined);
  // The holder is looked up first, since a push may outlast its token.
  const actor = onlyIfRefused ? undefined : await identify();
  try {
    const summary = (await handle()) as HttpAuditSummary | undefined;
    if (!onlyIfRefused) audit.record({ ...common, actor, ...summary, outcome: summary?.outcome ?? 'Ok' });
  } catch (error) {
    const failure = failureSummary(error);
    // Git always tries without a credential first, so that refusal is not recorded.
    const isRecorded = onlyIfRefused
      ? isRefusal(failure.outcome) && token !== ''
      : actor !== undefined || isRefusal(failure.outcome);
    if (isRecorded) audit.record({ ...common, actor: actor ?? (await identify()), ...failure });
    throw error;
  }
}
