import type { Command } from 'commander';
import { type Revision, WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { toManifest } from '../../libs/decisions/manifest/to-manifest.ts';
import { formatAge, NONE } from '../../libs/model/resources/cells.ts';
import { withRevision } from '../../libs/model/workloads/revert.ts';
import { isRollingWorkload, type RollingWorkload, rollingKinds } from '../../libs/model/workloads/workload.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { withClient } from '../connection/session.ts';
import { idOf } from '../objects/follow.ts';
import { editObject, parseTargets, referenceOf, requireTargets, type ScopeOptions } from '../objects/targets.ts';
import { addExamples, addNamespaceOption, addSelectorOption, addTimeoutOption } from '../options/common.ts';
import { countOption } from '../options/values.ts';
import { formatData } from '../output/objects.ts';
import { formatTable } from '../output/table.ts';
import { requireRevision, withPaused, withRestart, withUndo, withUpdateCancelled } from '../workloads/rollout-edits.ts';
import { type RolloutTarget, waitForRollouts } from '../workloads/rollout-wait.ts';

interface Options extends ScopeOptions {
  readonly wait?: boolean;
  readonly timeout?: number;
  readonly revision?: number;
  readonly toRevision?: number;
}

interface Edit {
  readonly description: string;
  readonly example: string;
  /** What is printed after the workload's name when the edit changes it, and when it does not. */
  readonly outcomes: readonly [changed: string, unchanged: string];
  apply(workload: RollingWorkload, revisions: readonly Revision[], options: Options): RollingWorkload;
}

const EDITS: Readonly<Record<string, Edit>> = {
  undo: {
    description: 'Return to an earlier revision, by an ordinary update.',
    example: 'berth rollout undo deploy/web --to-revision 3 --wait',
    outcomes: ['rolled back', 'is already rolled back'],
    apply: (workload, revisions, { toRevision = 0 }) => withUndo(workload, revisions, toRevision),
  },
  restart: {
    description: 'Replace every pod, within the bounds of an update.',
    example: 'berth rollout restart deploy/web',
    outcomes: ['restarted', 'restarted'],
    apply: withRestart,
  },
  pause: {
    description: "Hold a Deployment's update where it is.",
    example: 'berth rollout pause deploy/web',
    outcomes: ['paused', 'is already paused'],
    apply: (workload) => withPaused(workload, true),
  },
  resume: {
    description: 'Go on with a paused update: to its end, or with pauseAfterEachRound, for one more round.',
    example: 'berth rollout resume deploy/web --wait',
    outcomes: ['resumed', 'is not paused'],
    apply: (workload) => withPaused(workload, false),
  },
  cancel: {
    description: 'Give up the update under way, and return to the last revision that was rolled out whole.',
    example: 'berth rollout cancel deploy/web --wait',
    outcomes: ['update cancelled', 'update cancelled'],
    apply: withUpdateCancelled,
  },
};

async function revisionsOf(client: BerthClient, workload: RollingWorkload): Promise<Revision[]> {
  const { kind, ...rest } = idOf(workload);
  const workloads = createClient(WorkloadService, client.channel);
  return (await workloads.listRevisions({ name: { ...rest, kind: kind.name } })).revisions;
}

type Work = (client: BerthClient, workloads: readonly RollingWorkload[], options: Options) => Promise<void>;

function addSubcommand(
  parent: Command,
  name: string,
  { description, example }: Pick<Edit, 'description' | 'example'>,
  work: Work,
): Command {
  const command = parent.command(name).description(description).argument('<what...>', 'KIND NAME… or KIND/NAME…');
  for (const add of [addNamespaceOption, addSelectorOption]) add(command);
  return addExamples(command, example).action((words: string[], options: Options) => {
    if (name !== 'status' && options.timeout !== undefined && !options.wait)
      command.error('error: --timeout needs --wait');
    const targets = parseTargets(words, command);
    for (const { kind, name } of targets) {
      if (!rollingKinds.includes(kind))
        command.error(`error: only deployments, statefulsets and daemonsets roll out, not ${kind.collection}`);
      if (!name && !options.selector?.trim()) command.error('error: say which: names or --selector');
    }
    return withClient(async (client) => {
      const objects = await requireTargets(client, targets, options);
      await work(client, objects.filter(isRollingWorkload), options);
    });
  });
}

function editing({ apply, outcomes }: Edit): Work {
  return async (client, workloads, options) => {
    const awaited: RolloutTarget[] = [];
    for (const workload of workloads) {
      const revisions = await revisionsOf(client, workload);
      const { changed, generation } = await editObject(client, idOf(workload), (latest) =>
        apply(latest as RollingWorkload, revisions, options),
      );
      console.log(`${referenceOf(workload)} ${outcomes[changed ? 0 : 1]}`);
      awaited.push({ ...idOf(workload), generation });
    }
    if (options.wait) await waitForRollouts(client, awaited, { timeoutMs: options.timeout });
  };
}

const showStatus: Work = (client, workloads, { timeout }) =>
  waitForRollouts(client, workloads.map(idOf), { timeoutMs: timeout, report: console.log });

const showHistory: Work = async (client, workloads, { revision }) => {
  for (const [index, workload] of workloads.entries()) {
    const revisions = await revisionsOf(client, workload);
    if (revision !== undefined) {
      const earlier = withRevision(workload, requireRevision(workload, revisions, revision));
      const yaml = await formatData(toManifest({ ...earlier, status: undefined } as RollingWorkload), 'yaml');
      process.stdout.write(index > 0 ? `---\n${yaml}` : yaml);
      continue;
    }
    const rows = revisions.map(({ number, hash, pods, creationTimestamp, changeCause }) => [
      number,
      hash,
      pods,
      formatAge(creationTimestamp),
      changeCause || NONE,
    ]);
    console.log(`${index > 0 ? '\n' : ''}${referenceOf(workload)}`);
    process.stdout.write(formatTable(['REVISION', 'HASH', 'PODS', 'AGE', 'CHANGE-CAUSE'], rows));
  }
};

export function register(program: Command): void {
  const rollout = program
    .command('rollout')
    .description('Follow and steer updates of Deployments, StatefulSets and DaemonSets.');
  addExamples(rollout, 'berth rollout status deploy/web', 'berth rollout undo deploy/web');

  const status = {
    description: 'Wait until an update is done, and fail if it fails.',
    example: 'berth rollout status deploy/web --timeout 5m',
  };
  addTimeoutOption(addSubcommand(rollout, 'status', status, showStatus));
  const history = { description: 'List the revisions that are kept.', example: 'berth rollout history deploy/web' };
  const listing = addSubcommand(rollout, 'history', history, showHistory);
  listing.option('--revision <n>', 'print the workload as it would be at this revision', countOption);
  for (const [name, edit] of Object.entries(EDITS)) {
    const command = addSubcommand(rollout, name, edit, editing(edit));
    if (name === 'undo')
      command.option('--to-revision <n>', 'the revision to return to (default: the one before)', countOption);
    if (name !== 'pause') addTimeoutOption(command.option('--wait', 'wait until the update is done or paused'));
  }
}
