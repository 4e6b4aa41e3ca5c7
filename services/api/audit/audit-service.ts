import { type AuditEntry, AuditService, type ReadAuditLogRequest } from '../../../gen/berth/v1/audit_service_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { access } from '../auth/access.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { isRefusal } from './audit-log.ts';
import { storedEntries } from './segments.ts';

const ENTRIES_PER_RESPONSE = 100;
const FLUSH_WAIT_MS = 2_000;

function filterFor({ sinceSeconds, subject, search, onlyRefused }: ReadAuditLogRequest) {
  const since = sinceSeconds === 0 ? '' : new Date(Math.max(0, Date.now() - sinceSeconds * 1000)).toISOString();
  const sought = search.toLowerCase();
  return (entry: AuditEntry): boolean =>
    entry.time >= since &&
    (subject === '' || entry.subject === subject) &&
    (!onlyRefused || isRefusal(entry.outcome)) &&
    [entry.action, ...entry.objects].some((text) => text.toLowerCase().includes(sought));
}

export function serveAudit({ server, store, audit }: Api): void {
  const needs: Needs<typeof AuditService> = { readAuditLog: access('list', 'auditevents') };
  server.add(AuditService, needs, {
    async *readAuditLog(request) {
      await settlesWithin(FLUSH_WAIT_MS, audit.flush());
      const matches = filterFor(request);
      const found: AuditEntry[] = [];
      for await (const page of storedEntries(store)) found.push(...page.filter(matches));
      found.sort((a, b) => Number(a.time > b.time) - Number(a.time < b.time));
      for (const entries of chunksOf(found.slice(-request.limit), ENTRIES_PER_RESPONSE)) yield { entries };
    },
  });
}
