import { isUtf8 } from 'node:buffer';
import { isAbsolute } from 'node:path';
import { create } from '@bufbuild/protobuf';
import {
  type NodeResult,
  type RegisteredCall,
  type Step,
  type StepCommand,
  StepProgressSchema,
} from '../../../gen/berth/v1/operation_pb.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { commandsOf, describeCommand } from '../../../libs/model/operations/describe.ts';
import { OUTPUT_MAX_BYTES } from '../../../libs/transport/commands/protocol.ts';
import { SH } from '../system/shell.ts';
import { createHead, createTail, type OutputHead, type OutputSink } from './capture.ts';
import { trimmedInput } from './file-renderer.ts';
import { performFileWrite, planFileWrite } from './file-write.ts';
import { StepFailure } from './outcome.ts';
import type { ProcessFamily } from './process-family.ts';
import type { CommandHandler, CommandRegistry, HandlerCall } from './registry.ts';
import type { AttemptTask } from './responder.ts';

const PROGRESS_MESSAGE_MAX_LENGTH = 256;
const INPUT_CUT = `the step before printed more than the ${OUTPUT_MAX_BYTES} bytes that can be passed on`;
const INPUT_UNFIT = `the input is not UTF-8 text of up to ${OUTPUT_MAX_BYTES} bytes; read standard input instead`;

export interface Transcript extends OutputSink {
  /** Adds a line of Berth's own, with the time. */
  note(line: string): void;
}

export interface SequenceContext extends AttemptTask {
  readonly node: string;
  readonly step: Step;
  /** Programs start here. */
  readonly folder: string;
  readonly registry: CommandRegistry;
  readonly family: ProcessFamily;
  readonly transcript: Transcript;
}

/** One try of a step's commands. */
export interface Sequence {
  /** Throws at the first error, and when the signal aborts. */
  run(): Promise<void>;
  /** What it has produced so far. */
  produced(): Pick<NodeResult, 'exitCode' | 'output' | 'outputSize' | 'outputDigest' | 'errorOutput'>;
}

function unknown(what: 'Handler' | 'Renderer', name: string, known: ReadonlyMap<string, unknown>): StepFailure {
  const message = `this agent has no ${what.toLowerCase()} ${JSON.stringify(name)}; it has ${[...known.keys()].join(', ') || 'none'}`;
  return new StepFailure(`Unknown${what}`, message, { final: true });
}

const amountOf = (value = 0): bigint => BigInt(Number.isFinite(value) ? Math.max(0, Math.round(value)) : 0);

export function createSequence(context: SequenceContext): Sequence {
  const { node, step, folder, goAhead, registry, family, transcript, signal } = context;
  const { dryRun, input, inputCut } = goAhead;
  const errors = createTail(goAhead.tailLimit);
  const dryRunReport = createHead(goAhead.outputLimit);
  let returned: OutputHead | undefined;
  let printed = createHead(0);
  let exitCode: number | undefined;

  const would = (what: string): void => dryRunReport.write(Buffer.from(`would ${what}\n`));

  function callFor({ data }: RegisteredCall): HandlerCall {
    const progress: HandlerCall['progress'] = ({ message = '', done, total }) => {
      const amounts = { done: amountOf(done), total: amountOf(total) };
      const shown = message.slice(0, PROGRESS_MESSAGE_MAX_LENGTH);
      context.progress(create(StepProgressSchema, { ...amounts, message: shown }));
    };
    return {
      ...{ node, data, dryRun, signal, progress, log: transcript.note },
      get input() {
        if (inputCut) throw new StepFailure('NoInput', INPUT_CUT, { final: true });
        return input;
      },
    };
  }

  function variables(command: readonly string[]): Record<string, string> {
    const fits = !inputCut && input.length <= OUTPUT_MAX_BYTES && isUtf8(input) && !input.includes(0);
    if (!fits && command.some((argument) => argument.includes('BERTH_INPUT'))) {
      const why = inputCut ? INPUT_CUT : INPUT_UNFIT;
      throw new StepFailure('NoInput', `BERTH_INPUT cannot be set: ${why}`, { final: true });
    }
    const names = { BERTH_NODE: node, BERTH_OPERATION: goAhead.operationName, BERTH_STEP: step.name };
    return fits ? { ...names, BERTH_INPUT: trimmedInput(input).toString() } : names;
  }

  async function runProgram(command: readonly string[]): Promise<void> {
    const head = createHead(goAhead.outputLimit);
    const stdout = (bytes: Uint8Array): void => {
      printed = head;
      head.write(bytes);
      if (!step.secretOutput) transcript.write(bytes);
    };
    const stderr = (bytes: Uint8Array): void => {
      errors.write(bytes);
      transcript.write(bytes);
    };
    if (inputCut) transcript.note(`standard input cannot be read: ${INPUT_CUT}`);
    const streams = { input: inputCut ? undefined : input, stdout: { write: stdout }, stderr: { write: stderr } };
    const end = await family.run({ command, variables: variables(command), folder, ...streams });
    signal.throwIfAborted();
    if (typeof end === 'string') throw new StepFailure('Signal', `killed by ${end}`);
    exitCode = end;
    if (end !== 0) throw new StepFailure('ExitCode', `exit code ${end}`);
  }

  async function render(template: RegisteredCall): Promise<void> {
    const renderer = registry.renderers.get(template.name);
    if (renderer === undefined) throw unknown('Renderer', template.name, registry.renderers);
    const files = await renderer(callFor(template));
    const relative = files.find(({ path }) => !isAbsolute(path));
    if (relative) throw new Error(`the path ${JSON.stringify(relative.path)} must start with "/"`);
    for (const file of files) {
      signal.throwIfAborted();
      const holdsSecret = goAhead.inputWithheld && Buffer.from(file.content).includes(trimmedInput(input));
      const write = await planFileWrite(file, holdsSecret ? 0o600 : 0o644);
      const what = `write ${file.path} (${Buffer.byteLength(file.content)} bytes, mode ${write.mode.toString(8)})`;
      transcript.note(what);
      if (dryRun) would(what);
      else await performFileWrite(write);
    }
  }

  async function callHandler(call: RegisteredCall): Promise<void> {
    const handler = registry.handlers.get(call.name);
    if (handler === undefined) throw unknown('Handler', call.name, registry.handlers);
    const action = step.action.toLowerCase() as keyof CommandHandler;
    const method = handler[action];
    if (!method) throw new StepFailure('UnknownHandler', `the handler ${call.name} cannot ${action}`, { final: true });
    const value = await method.call(handler, callFor(call));
    const bytes = typeof value === 'string' ? Buffer.from(value) : value;
    if (dryRun)
      would(`call ${call.name} to ${action}${bytes?.length && !step.secretOutput ? `: ${Buffer.from(bytes)}` : ''}`);
    if (bytes === undefined) return;
    if (bytes.length > OUTPUT_MAX_BYTES) {
      const message = `${call.name} returned ${bytes.length} bytes; the limit is ${OUTPUT_MAX_BYTES}`;
      throw new StepFailure('OutputTooLarge', message, { final: true });
    }
    returned = createHead(goAhead.outputLimit);
    returned.write(bytes);
  }

  async function runCommand(command: StepCommand): Promise<void> {
    const { exec, script, template, handler } = command;
    if (template) return render(template);
    if (handler) return callHandler(handler);
    if (exec.length === 0 && script === '')
      throw new StepFailure('UnknownCommand', 'this agent does not know that kind of command', { final: true });
    if (dryRun) return would(describeCommand(command));
    return runProgram(script === '' ? exec : [SH, '-e', '-c', script]);
  }

  return {
    async run() {
      for (const command of commandsOf(step)) {
        signal.throwIfAborted();
        transcript.note(describeCommand(command));
        exitCode = undefined;
        await runCommand(command).catch((cause) => {
          throw cause instanceof StepFailure ? cause : new StepFailure('Error', messageOf(cause), { cause });
        });
      }
    },
    produced: () => ({
      ...(dryRun ? dryRunReport : (returned ?? printed)).summary(),
      exitCode,
      errorOutput: errors.bytes(),
    }),
  };
}
