import { createReadStream } from 'node:fs';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { type Command, InvalidArgumentError } from 'commander';
import type { Service } from '../../gen/berth/v1/network_pb.ts';
import type { SendRequestSchema, SendResponse } from '../../gen/berth/v1/pod_service_pb.ts';
import { BerthError, errnoOf, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { escapeUnsafe, printable, quote } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { withClient } from '../connection/session.ts';
import type { ScopeOptions } from '../objects/targets.ts';
import { addExamples, addNamespaceOption, addSelectorOption, formatOption } from '../options/common.ts';
import { countOption, durationOption } from '../options/values.ts';
import { write } from '../output/write.ts';
import { addContainerOption, fetchTarget, type PodTarget, parsePodTarget, selectorOf } from '../pods/choose.ts';

const FILE_MAX_BYTES = 1024 * 1024;
const TIMEOUT_MAX_MS = 24 * 3_600_000;

type Request = Exclude<MessageInitShape<typeof SendRequestSchema>, { $typeName: string }>;

interface Options extends ScopeOptions {
  readonly container?: string;
  readonly signal?: string;
  readonly file?: string;
  readonly to?: string;
  readonly mode?: number;
  readonly timeout?: number;
  readonly parallel?: number;
  readonly output?: 'json';
}

function modeOption(text: string): number {
  if (!/^0?[0-7]{3}$/.test(text)) throw new InvalidArgumentError('expected a mode such as 644 or 0755');
  return Number.parseInt(text, 8);
}

async function readContent(path: string): Promise<Buffer> {
  let content = Buffer.alloc(0);
  try {
    for await (const piece of path === '-' ? process.stdin : createReadStream(path)) {
      content = Buffer.concat([content, piece]);
      if (content.length > FILE_MAX_BYTES) throw new Error('it is over 1 MiB; pipe a larger file through "exec -i"');
    }
  } catch (cause) {
    const reason = errnoOf(cause) === 'ENOENT' ? 'there is no such file' : messageOf(cause);
    throw new BerthError('InvalidArgument', `cannot send ${quote(path)}: ${reason}`, { cause });
  }
  return content;
}

async function payloadOf(words: string[], options: Options, command: Command): Promise<Request['payload']> {
  const { signal, file, to, mode } = options;
  if ([signal, file, words[0]].filter((given) => given !== undefined).length !== 1) {
    command.error('error: give one of --signal, --file or a command after "--"');
  }
  if (file === undefined && (to ?? mode) !== undefined) command.error('error: --to and --mode go with --file');
  if (signal !== undefined) return { case: 'signal', value: signal };
  if (file === undefined) return { case: 'command', value: { command: words } };
  if (to === undefined) return command.error('error: say where the file goes, with --to');
  return { case: 'file', value: { path: to, mode, content: await readContent(file) } };
}

async function recipientsOf(client: BerthClient, targets: readonly PodTarget[], options: Options): Promise<Request> {
  const { namespace, selector: labelSelector } = options;
  const pods = targets.filter(({ kind }) => kind === kinds.Pod).map(({ name }) => name);
  const group = targets.find(({ kind }) => kind !== kinds.Pod);
  if (group?.kind !== kinds.Service) {
    return { namespace, pods, labelSelector, workload: group && { kind: group.kind.name, name: group.name } };
  }
  const selector = selectorOf((await fetchTarget(client, group, namespace)) as Service);
  return { namespace, pods, labelSelector: labelSelector ? `${selector},${labelSelector}` : selector };
}

function asText({ pod, node, error, stdout, stderr, truncated }: SendResponse): string {
  const indented = (data: Uint8Array): string[] => {
    const lines = Buffer.from(data).toString().split(/\r?\n/);
    if (lines.at(-1) === '') lines.pop();
    return lines.map((line) => `  ${line.split('\t').map(printable).join('\t')}`);
  };
  const heading = printable(`pod/${pod}${node && ` on ${node}`}: ${error ? `failed: ${error}` : 'ok'}`);
  const note = truncated ? ['  (output cut at 64 KiB)'] : [];
  return `${[heading, ...indented(stdout), ...indented(stderr), ...note].join('\n')}\n`;
}

function asJson({ pod, node, error, exitCode, stdout, stderr, truncated }: SendResponse): object {
  const output = { stdout: Buffer.from(stdout).toString(), stderr: Buffer.from(stderr).toString(), truncated };
  return { pod, node, succeeded: error === '', error, exitCode, ...output };
}

async function send(operands: string[], options: Options, command: Command): Promise<void> {
  const dashes = process.argv.indexOf('--');
  const words = dashes < 0 ? [] : process.argv.slice(dashes + 1);
  const targets = operands.slice(0, operands.length - words.length).map((word) => parsePodTarget(word, command));
  if (targets.length === 0 && !options.selector?.trim())
    command.error('error: name a workload or pods, or give --selector');
  if (targets.filter(({ kind }) => kind !== kinds.Pod).length > 1) command.error('error: name one workload at a time');
  const { container, timeout: timeoutMs, parallel: parallelism } = options;
  if (timeoutMs === 0 || (timeoutMs ?? 0) > TIMEOUT_MAX_MS) command.error('error: --timeout must be from 1ms to 24h');
  if (parallelism === 0) command.error('error: --parallel must be at least 1');
  const payload = await payloadOf(words, options, command);

  const items: object[] = [];
  let [total, failed] = [0, 0];
  await withClient(async (client) => {
    const request = { ...(await recipientsOf(client, targets, options)), container, payload, timeoutMs, parallelism };
    for await (const result of client.pods.send(request)) {
      total++;
      if (result.error !== '') failed++;
      if (options.output) items.push(asJson(result));
      else await write(process.stdout, asText(result));
    }
  }).finally(() => {
    // Print after a broken connection too, since the work on these pods has been done.
    if (items.length > 0) console.log(escapeUnsafe(JSON.stringify({ items }, undefined, 2)));
  });
  if (failed > 0) throw new BerthError('Aborted', `${failed} of ${total} pods failed`);
}

export function register(program: Command): void {
  const command = program
    .command('send')
    .description('Send a signal, a file or a command to every pod of a workload, and show the result for each.')
    .usage('[options] [pods...] [-- command...]')
    .argument('[pods...]', 'KIND/NAME of a workload or Service, names of pods, or both to pick some of its pods')
    .option('--signal <name>', "a signal for the container's main process, such as HUP")
    .option('--file <path>', 'a local file of up to 1 MiB, or - for the input')
    .option('--to <path>', "where the file goes: in a volume, or relative to the container's working directory")
    .option('--mode <octal>', "the file's mode (default: the one it has, or 644)", modeOption)
    .option(
      '--timeout <duration>',
      'for each pod; a command still running then is killed (default: 60s)',
      durationOption,
    )
    .option('--parallel <n>', 'how many pods at once, up to 128 (default: 32)', countOption)
    .addOption(formatOption('print the results for a program'))
    .action(send);
  for (const add of [addContainerOption, addSelectorOption, addNamespaceOption]) add(command);
  addExamples(
    command,
    'berth send deployment/web --signal HUP',
    'berth send deployment/web --file flags.json --to /data/flags.json',
    'berth send -l app=web -- df -h',
  );
}
