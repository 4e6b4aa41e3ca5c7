import { isUtf8 } from 'node:buffer';
import type { NodeResult, Step } from '../../gen/berth/v1/operation_pb.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { compareNodeNames } from '../../libs/model/operations/targets.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import type { OperationState } from '../../libs/transport/commands/follow.ts';
import { countResults, describeCounts, statusOf } from '../../libs/transport/commands/phases.ts';

/** Shorter runs of numbered names are easier to read, and to search for, in full. */
const RANGE_MIN = 6;

/** Escapes text from a node, so that it cannot control the terminal. Newlines and tabs are kept. */
export function safeText(text: string): string {
  return text.replace(/\r\n/g, '\n').replace(/[^\n\t]+/g, printable);
}

/** Every name, with long runs folded: "db, sim-[1-2000]". */
export function formatNodes(names: readonly string[]): string {
  const runs: { prefix: string; digits: string[] }[] = [];
  const split = names.map((name) => /^(.*?)(\d{0,15})$/.exec(name)?.slice(1) ?? []);
  split.sort(([a = '', x = ''], [b = '', y = '']) => (a === b ? compareNodeNames(x, y) : a < b ? -1 : 1));
  for (const [prefix = '', digits = ''] of split) {
    const run = runs.at(-1);
    const last = run?.prefix === prefix ? run.digits.at(-1) : undefined;
    if (last && digits === String(Number(last) + 1).padStart(last.length, '0')) run?.digits.push(digits);
    else runs.push({ prefix, digits: [digits] });
  }
  return runs
    .flatMap(({ prefix, digits }) =>
      digits.length < RANGE_MIN ? digits.map((each) => prefix + each) : `${prefix}[${digits[0]}-${digits.at(-1)}]`,
    )
    .join(', ');
}

function describeResult({ phase, message }: NodeResult): string {
  const word = phase === 'OutcomeUnknown' ? 'outcome unknown' : phase.toLowerCase();
  return printable(message ? `${word} (${message})` : word);
}

/** Groups the nodes with the same result and output. Successes come first, and then larger groups. */
function groupResults(results: readonly NodeResult[]): NodeResult[][] {
  const groups = new Map<string, NodeResult[]>();
  for (const result of results.toSorted((left, right) => compareNodeNames(left.node, right.node))) {
    const errors = Buffer.from(result.errorOutput).toString('latin1');
    const key = JSON.stringify([describeResult(result), result.outputDigest, errors]);
    const group = groups.get(key) ?? [];
    group.push(result);
    groups.set(key, group);
  }
  const rank = ([first]: NodeResult[]): number => Number(first?.phase !== 'Succeeded');
  return [...groups.values()].sort((left, right) => rank(left) - rank(right) || right.length - left.length);
}

function block(bytes: Uint8Array): string {
  if (bytes.includes(0)) return '[binary data]\n';
  const text = safeText(Buffer.from(bytes).toString());
  return text === '' || text.endsWith('\n') ? text : `${text}\n`;
}

function formatGroup(group: readonly NodeResult[], operation: string): string {
  const shown = group.reduce((fullest, result) => (result.output.length > fullest.output.length ? result : fullest));
  const { step, node, output, outputSize, errorOutput } = shown;
  const count = group.length > 1 ? ` (${group.length} nodes)` : '';
  const partial = output.length < outputSize || output.includes(0);
  const where = operation && `; see "berth operation logs ${operation} --step ${step} --node ${node}"`;
  return [
    `==> ${formatNodes(group.map((result) => result.node))}${count}: ${describeResult(shown)}\n`,
    block(output),
    partial ? `[${outputSize} bytes in all${where}]\n` : '',
    errorOutput.length > 0 ? `--- standard error\n${block(errorOutput)}` : '',
  ].join('');
}

/** A dry run ignores waves, so its report describes them. */
function describeWaves(step: Step | undefined): string {
  if (step?.waves === undefined) return '';
  const { canary, size, maxFailures } = step.waves;
  const first = canary > 0 ? `${canary} first, then ` : '';
  const drain = step.drain ? ', draining each beforehand' : '';
  return `Would run on ${first}${size} at a time${drain}, and stop after more than ${maxFailures} failed.\n`;
}

/** Lists every node of every step once. A dry run has no logs to refer to. */
export function formatReport({ operation, results }: OperationState, { dryRun = false } = {}): string {
  const { steps } = statusOf(operation);
  return steps
    .map(({ name, phase }, index) => {
      const own = results.filter(({ step }) => step === name);
      const summary = [phase.toLowerCase(), own.length > 0 && `(${describeCounts(countResults(own))})`];
      const heading = steps.length > 1 ? `Step ${name}: ${summary.filter(Boolean).join(' ')}\n` : '';
      const waves = dryRun ? describeWaves(operation.spec?.steps[index]) : '';
      const groups = groupResults(own).map((group) => formatGroup(group, dryRun ? '' : metaOf(operation).name));
      return heading + waves + groups.join('');
    })
    .join('\n');
}

/** Under `name` as text, or under `nameBase64` when it is not UTF-8. */
function bytesAsJson(name: string, bytes: Uint8Array): Record<string, string> {
  const buffer = Buffer.from(bytes);
  return isUtf8(buffer) ? { [name]: buffer.toString() } : { [`${name}Base64`]: buffer.toString('base64') };
}

export function reportAsJson({ operation, results }: OperationState): object {
  const { phase, message, sender, steps } = statusOf(operation);
  const rowOf = (result: NodeResult): object => {
    const { step, node, attempt, phase, reason, message, exitCode, startTime, completionTime } = result;
    return {
      ...{ step, node, attempt, phase, reason, message, exitCode, startTime, completionTime },
      ...bytesAsJson('output', result.output),
      outputSize: Number(result.outputSize),
      ...bytesAsJson('errorOutput', result.errorOutput),
    };
  };
  const byNode = results.toSorted((left, right) => compareNodeNames(left.node, right.node));
  const rows = steps.flatMap(({ name }) => byNode.filter(({ step }) => step === name)).map(rowOf);
  return { operation: metaOf(operation).name, phase, message, sender, results: rows };
}
