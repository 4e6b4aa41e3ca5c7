import { type Command, Option } from 'commander';
import type { Operation } from '../../gen/berth/v1/operation_pb.ts';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { invalid } from '../../libs/basics/errors/berth-error.ts';
import { kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { statusOf } from '../../libs/transport/commands/phases.ts';
import { stepCallTimeoutMs } from '../../libs/transport/commands/step-calls.ts';
import { withService } from '../connection/session.ts';
import { addStepOptions, operationFromFlags, type StepFlags } from '../operations/from-flags.ts';
import { addReportOption, type ReportOptions, reportAndCheck, watchToEnd } from '../operations/watch.ts';
import { addExamples } from '../options/common.ts';
import { repeatedOption } from '../options/values.ts';

interface Options extends StepFlags, ReportOptions {
  readonly filename?: string[];
  readonly detach?: boolean;
}

async function readOperation(command: Command): Promise<Operation> {
  const { readManifests } = await import('../manifests/input.ts');
  const [first, ...others] = await readManifests(command, { admit: true });
  if (first && others.length === 0 && kindOf(first.object) === kinds.Operation) return first.object as Operation;
  invalid('the file must hold one Operation and nothing else; use "berth apply" for more');
}

async function draftOf(words: string[], options: Options, command: Command): Promise<Operation> {
  if (options.filename && words.length > 0) command.error('error: give a command or -f, not both');
  if (options.filename) return readOperation(command);
  if (!words[0]) command.error('error: say what to run, as in "berth run -l rack=a -- uptime"');
  if (options.node && options.selector) command.error('error: give --node or --selector, not both');
  if (options.shell && words.length > 1) command.error('error: with --shell, put the whole script in quotes');
  // Without "--", the program's options and Berth's would be confused.
  const afterDashes = process.argv.at(-words.length - 1) === '--';
  if (!afterDashes) command.error('error: put "--" before the command, as in "berth run -l rack=a -- uptime"');
  return operationFromFlags(words, options);
}

async function run(words: string[], options: Options, command: Command): Promise<void> {
  const draft = await draftOf(words, options, command);
  await withService(OperationService, async (operations) => {
    if (options.dryRun) {
      const timeoutMs = stepCallTimeoutMs(draft.spec?.steps ?? []);
      const { operation = draft, results } = await operations.dryRunOperation({ operation: draft }, { timeoutMs });
      return reportAndCheck({ operation, results }, options);
    }
    const { operation = draft } = await operations.submitOperation({ operation: draft });
    const { name, uid } = metaOf(operation);
    const isNew = statusOf(operation).startTime === '';
    console.error(`operation/${name} ${isNew ? 'started' : 'was started earlier, and is not run again'}`);
    if (options.detach) console.log(options.output === 'json' ? JSON.stringify({ operation: name }) : name);
    else reportAndCheck(await watchToEnd(operations, { name, uid }), options);
  });
}

export function register(program: Command): void {
  const command = program
    .command('run')
    .summary('Run a command on nodes.')
    .description('Run a command on nodes, and fail unless it succeeds on all. It goes on if this terminal closes.')
    .usage('[options] -- <command...>')
    .argument('[command...]', 'a program and its arguments, which no shell sees')
    .action(run);
  const stepOptions = addStepOptions(command);
  const file = new Option('-f, --filename <path>', 'run the Operation in this manifest instead');
  command
    .addOption(file.argParser(repeatedOption).conflicts(stepOptions))
    .option('--dry-run', 'ask each node what it would do, and do nothing')
    .addOption(new Option('-d, --detach', "print the operation's name, and do not wait").conflicts('dryRun'));
  addExamples(
    addReportOption(command),
    'berth run -l rack=a -- uptime',
    "berth run --shell -- 'df -h / | tail -1'",
    'berth run --canary 1 --wave-size 5% --max-failures 2% --drain -- /usr/local/bin/patch',
    'berth run -f examples/patch-fleet.yaml --dry-run',
  );
}
