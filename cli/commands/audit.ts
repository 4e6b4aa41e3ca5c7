import type { Command } from 'commander';
import { type AuditEntry, AuditService } from '../../gen/berth/v1/audit_service_pb.ts';
import { escapeUnsafe } from '../../libs/basics/text/wording.ts';
import { withService } from '../connection/session.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { countOption, durationOption } from '../options/values.ts';
import { formatTable } from '../output/table.ts';
import { write } from '../output/write.ts';

const HEADER = ['TIME', 'SUBJECT', 'ROLE', 'SOURCE', 'ACTION', 'OUTCOME', 'OBJECTS', 'DETAIL'];
const OBJECTS_SHOWN = 3;
const UINT32_MAX = 2 ** 32 - 1;

interface Options {
  readonly since?: number;
  readonly subject?: string;
  readonly refused?: boolean;
  readonly tail: number;
  readonly output?: 'json' | 'wide';
}

function rowOf({ time, subject, role, source, action, outcome, objects, detail }: AuditEntry, wide: boolean): string[] {
  const hidden = wide ? 0 : objects.length - OBJECTS_SHOWN;
  const named = hidden > 0 ? [...objects.slice(0, OBJECTS_SHOWN), `+${hidden}`] : objects;
  return [...[time, subject, role, source, action, outcome, named.join(' ')].map((cell) => cell || '-'), detail];
}

const jsonLineOf = ({ $typeName, ...entry }: AuditEntry): string => `${escapeUnsafe(JSON.stringify(entry))}\n`;

async function audit(search: string | undefined, { since, subject, refused, tail, output }: Options): Promise<void> {
  const sinceSeconds = Math.min(UINT32_MAX, Math.ceil((since ?? 0) / 1000));
  const request = { search, subject, sinceSeconds, onlyRefused: refused, limit: tail };
  const rows: string[][] = [];
  await withService(AuditService, async (log) => {
    for await (const { entries } of log.readAuditLog(request)) {
      if (output === 'json') await write(process.stdout, entries.map(jsonLineOf).join(''));
      else rows.push(...entries.map((entry) => rowOf(entry, output === 'wide')));
    }
  });
  if (output === 'json') return;
  process.stdout.write(formatTable(HEADER, rows));
  if (rows.length === 0) console.error('No entries found.');
}

export function register(program: Command): void {
  const command = program
    .command('audit')
    .summary('Show who did what.')
    .description(
      'Shows the audit log, oldest first: every call that changed something, read a Secret, or reached into a pod ' +
        'or a node, and refused calls. For administrators.',
    )
    .argument('[text]', 'only entries whose action, or one of whose objects, contains this')
    .option('--since <duration>', 'only entries this recent, such as 2h', durationOption)
    .option('--subject <name>', "only this token holder's calls")
    .option('--refused', 'only calls that were refused')
    .option('--tail <n>', 'only the last so many; 0 for all', countOption, 100)
    .addOption(formatOption('json is one entry a line', ['json', 'wide']))
    .action(audit);
  addExamples(command, 'berth audit Secret/shop/ --since 24h', 'berth audit --tail 0 -o json > audit.jsonl');
}
