import type { Command } from 'commander';
import type { Deployment, StatefulSet } from '../../gen/berth/v1/workload_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type AnyObject, type Kind, kinds } from '../../libs/model/resources/kinds.ts';
import { withClient } from '../connection/session.ts';
import { idOf } from '../objects/follow.ts';
import { editObject, parseTargets, referenceOf, requireTargets, type ScopeOptions } from '../objects/targets.ts';
import { addExamples, addNamespaceOption, addSelectorOption, addTimeoutOption } from '../options/common.ts';
import { countOption } from '../options/values.ts';
import { type RolloutTarget, waitForRollouts } from '../workloads/rollout-wait.ts';

const SCALABLE: readonly Kind[] = [kinds.Deployment, kinds.StatefulSet];

interface Options extends ScopeOptions {
  readonly replicas: number;
  readonly currentReplicas?: number;
  readonly wait?: boolean;
  readonly timeout?: number;
}

/** Resolves to the workload, with its new generation. */
async function scaleOne(client: BerthClient, workload: AnyObject, options: Options): Promise<RolloutTarget> {
  const target = idOf(workload);
  const { generation } = await editObject(client, target, (latest) => {
    const { spec } = latest as Deployment | StatefulSet;
    if (options.currentReplicas !== undefined && spec?.replicas !== options.currentReplicas) {
      const found = `${referenceOf(workload)} has ${spec?.replicas} replicas`;
      refuse(`${found}, not ${options.currentReplicas}`);
    }
    if (spec) spec.replicas = options.replicas;
  });
  return { ...target, generation };
}

async function scale(words: string[], options: Options, command: Command): Promise<void> {
  if (options.timeout !== undefined && !options.wait) command.error('error: --timeout needs --wait');
  const targets = parseTargets(words, command);
  for (const { kind, name } of targets) {
    if (!SCALABLE.includes(kind))
      command.error(`error: only deployments and statefulsets scale, not ${kind.collection}`);
    if (!name && !options.selector?.trim()) command.error('error: say which to scale: names or --selector');
  }
  await withClient(async (client) => {
    const rollouts: RolloutTarget[] = [];
    for (const workload of await requireTargets(client, targets, options)) {
      rollouts.push(await scaleOne(client, workload, options));
      console.log(`${referenceOf(workload)} scaled`);
    }
    if (options.wait) await waitForRollouts(client, rollouts, { timeoutMs: options.timeout });
  });
}

export function register(program: Command): void {
  const command = program
    .command('scale')
    .description('Set the number of replicas of a Deployment or StatefulSet.')
    .argument('<what...>', 'KIND NAME… or KIND/NAME…')
    .requiredOption('--replicas <n>', 'the new number', countOption)
    .option('--current-replicas <n>', 'only if this is the number now', countOption)
    .option('--wait', 'wait until that many are available')
    .action(scale);
  for (const add of [addTimeoutOption, addNamespaceOption, addSelectorOption]) add(command);
  addExamples(command, 'berth scale deploy/web --replicas 5 --wait');
}
