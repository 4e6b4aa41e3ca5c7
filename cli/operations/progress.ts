import type { NodeResult } from '../../gen/berth/v1/operation_pb.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { OperationState } from '../../libs/transport/commands/follow.ts';
import { countResults, describeCounts, hasEnded, isFinished, statusOf } from '../../libs/transport/commands/phases.ts';
import { formatNodes } from './report.ts';

const PERIOD_MS = { terminal: 100, file: 1_000 };
/** Nodes are named only when few are left, since those are the ones an operator wonders about. */
const NAMED_MAX = 5;
const CLEAR_LINE = '\r\x1b[K';

function detailOf({ message, progress }: NodeResult): string {
  const share = progress?.total ? `${(100n * progress.done) / progress.total}%` : '';
  return [message, progress?.message, share].filter(Boolean).join(' ');
}

export function describeProgress({ operation, results }: OperationState): string {
  const { steps, message, cancelledBy } = statusOf(operation);
  const step = steps.find(({ phase }) => phase === 'Running');
  if (step === undefined)
    return message || (operation.spec?.queue ? `waiting in the queue ${operation.spec.queue}` : '');
  const own = results.filter((result) => result.step === step.name);
  const open = ['Running', 'Draining', 'Waiting'].map((phase) => {
    const these = own.filter((result) => result.phase === phase);
    const [first] = these;
    if (first === undefined) return '';
    const names = these.length <= NAMED_MAX ? formatNodes(these.map(({ node }) => node)) : '';
    const details = [names, these.length === 1 && detailOf(first)].filter(Boolean).join(': ');
    return `${these.length} ${phase.toLowerCase()}${details && ` (${details})`}`;
  });
  const parts = [describeCounts(countResults(own)), ...open].filter(Boolean).join(', ');
  const where = steps.length > 1 ? `step ${step.name}: ` : '';
  return `${cancelledBy ? 'cancelling: ' : ''}${where}${own.filter(hasEnded).length} of ${own.length} done: ${parts}`;
}

interface ProgressLine {
  update(state: OperationState): void;
  /** Prints a line that is not overwritten. */
  note(text: string): void;
  close(): void;
}

/** On a terminal one line that is rewritten, and elsewhere a line for each change, at most once a second. */
export function showProgress(): ProgressLine {
  const stream = process.stderr;
  let latest: OperationState | undefined;
  let shown = '';

  function draw(): void {
    const line = latest && !isFinished(latest.operation) ? printable(describeProgress(latest)) : shown;
    latest = undefined;
    if (line === shown || line === '') return;
    shown = line;
    stream.write(stream.isTTY ? CLEAR_LINE + line.slice(0, (stream.columns || 80) - 1) : `${line}\n`);
  }

  function clear(): void {
    if (stream.isTTY && shown !== '') stream.write(CLEAR_LINE);
    shown = '';
  }

  const timer = setInterval(draw, stream.isTTY ? PERIOD_MS.terminal : PERIOD_MS.file);
  return {
    update(state) {
      latest = state;
    },
    note(text) {
      clear();
      stream.write(`${text}\n`);
    },
    close() {
      clearInterval(timer);
      clear();
    },
  };
}
