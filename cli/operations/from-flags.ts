import { randomBytes } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type Command, InvalidArgumentError } from 'commander';
import type { LabelSelector } from '../../gen/berth/v1/meta_pb.ts';
import { type Operation, OperationSchema } from '../../gen/berth/v1/operation_pb.ts';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { parseSelector } from '../../libs/model/resources/selectors.ts';
import {
  DEFAULT_OPERATION_TIMEOUT_SECONDS,
  DEFAULT_STEP_TIMEOUT_SECONDS,
  TIMEOUT_MAX_SECONDS,
} from '../../libs/transport/commands/protocol.ts';
import { countOption, durationOption } from '../options/values.ts';

/** Durations are in seconds. */
export interface StepFlags {
  readonly selector?: LabelSelector;
  readonly node?: string[];
  readonly name?: string;
  readonly shell?: boolean;
  readonly timeout?: number;
  readonly expiry?: number;
  readonly deadline?: number;
  readonly retries?: number;
  readonly repeatable?: boolean;
  readonly canary?: number;
  readonly waveSize?: string;
  readonly maxFailures?: string;
  readonly drain?: boolean;
}

/** An unset shell variable must not widen a command to the whole fleet, and neither may a second -l. */
function selectorOption(text: string, earlier: LabelSelector | undefined): LabelSelector {
  if (text.trim() === '') throw new InvalidArgumentError('it is empty; leave it out to run on every node');
  try {
    const selector = parseSelector(text);
    return { ...selector, matchExpressions: [...(earlier?.matchExpressions ?? []), ...selector.matchExpressions] };
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

function nodesOption(text: string, earlier: string[] = []): string[] {
  const names = text.split(',').map((name) => name.trim());
  if (names.includes('')) throw new InvalidArgumentError("expected nodes' names, with commas between them");
  return [...new Set([...earlier, ...names])];
}

function timeoutOption(text: string): number {
  const seconds = durationOption(text) / 1000;
  if (Number.isInteger(seconds) && seconds >= 1 && seconds <= TIMEOUT_MAX_SECONDS) return seconds;
  throw new InvalidArgumentError('expected whole seconds, from 1s to 7d');
}

function shareOption(least: number): (text: string) => string {
  return (text) => {
    if (/^(\d{1,9}|(100|\d\d?)%)$/.test(text) && Number.parseInt(text, 10) >= least) return text;
    throw new InvalidArgumentError(`expected a whole number from ${least}, or a percentage such as 5%`);
  };
}

/** Returns the options' attribute names, with which -f conflicts. */
export function addStepOptions(command: Command): string[] {
  const before = command.options.length;
  command
    .option(
      '-l, --selector <selector>',
      'the nodes with these labels, such as rack=a (default: every node)',
      selectorOption,
    )
    .option('--node <names>', 'these nodes; may be repeated', nodesOption)
    .option('--name <name>', 'name the operation; the same command under the same name does not run again')
    .option('--shell', 'give the one argument to /bin/sh')
    .option('--timeout <duration>', 'kill the command after this long on a node (default: 10m)', timeoutOption)
    .option('--expiry <duration>', 'how long to wait for a node that is offline (default: the timeout)', timeoutOption)
    .option(
      '--deadline <duration>',
      'limit for the whole operation (default: 90m, or timeout plus expiry)',
      timeoutOption,
    )
    .option('--retries <n>', 'try again this often on a node where it fails', countOption)
    .option('--repeatable', 'it is safe to run again where it was interrupted')
    .option('--canary <n>', 'this many nodes must succeed before any other starts', countOption)
    .option(
      '--wave-size <n|n%>',
      'nodes at a time (default: all, or 1 with --canary, --max-failures or --drain)',
      shareOption(1),
    )
    .option(
      '--max-failures <n|n%>',
      'start no more nodes after more failures than this (default in waves: 0)',
      shareOption(0),
    )
    .option('--drain', "move each node's pods away first, and uncordon it once it has succeeded");
  return command.options.slice(before).map((option) => option.attributeName());
}

export function operationFromFlags(words: readonly string[], flags: StepFlags): Operation {
  const { timeout = DEFAULT_STEP_TIMEOUT_SECONDS, expiry = timeout, canary, waveSize: size, maxFailures } = flags;
  const defaultDeadline = Math.min(TIMEOUT_MAX_SECONDS, Math.max(DEFAULT_OPERATION_TIMEOUT_SECONDS, timeout + expiry));
  const inWaves = [canary, size, maxFailures].some((value) => value !== undefined);
  return create(OperationSchema, {
    metadata: { name: flags.name ?? `run-${randomBytes(5).toString('hex')}` },
    spec: {
      ...(flags.node ? { nodes: flags.node } : { nodeSelector: flags.selector ?? {} }),
      timeoutSeconds: flags.deadline ?? defaultDeadline,
      // The user is present, and decides on any retry.
      backoffLimit: 0,
      steps: [
        {
          name: 'run',
          commands: [flags.shell ? { script: words[0] } : { exec: [...words] }],
          timeoutSeconds: timeout,
          expirySeconds: expiry,
          retries: flags.retries,
          repeatable: flags.repeatable,
          waves: inWaves ? { canary, size, maxFailures } : undefined,
          drain: flags.drain ? {} : undefined,
        },
      ],
    },
  });
}
