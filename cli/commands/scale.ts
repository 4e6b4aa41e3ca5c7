import type { Command } from 'commander';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { addExamples, addNamespaceOption, withClient } from '../connection/session.ts';
import { editObject } from '../objects/edit.ts';
import {
  addSelectorOption,
  fetchTargets,
  parseTargets,
  referenceTo,
  type ScopeOptions,
  throwIfMissing,
} from '../objects/targets.ts';
import { countOption, durationOption } from '../options/values.ts';
import { type RolloutTarget, waitForRollouts } from '../workloads/rollout-wait.ts';

const SCALABLE = [kinds.Deployment, kinds.StatefulSet];

interface Options extends ScopeOptions {
  readonly replicas: number;
  readonly currentReplicas?: number;
  readonly wait?: boolean;
  readonly timeout?: number;
}

interface Scaled {
  readonly kind: (typeof SCALABLE)[number];
  readonly namespace: string;
  readonly name: string;
}

/** Gives the workload's new generation. */
async function scaleOne(
  client: BerthClient,
  { kind, namespace, name }: Scaled,
  options: Options,
): Promise<number | undefined> {
  const { generation } = await editObject(client, { kind, namespace, name }, ({ spec }) => {
    if (options.currentReplicas !== undefined && spec?.replicas !== options.currentReplicas) {
      const found = `${referenceTo(kind.name, name)} has ${spec?.replicas} replicas`;
      throw new BerthError('FailedPrecondition', `${found}, not ${options.currentReplicas}`);
    }
    if (spec) spec.replicas = options.replicas;
    return undefined;
  });
  return generation;
}

async function scale(words: string[], options: Options, command: Command): Promise<void> {
  if (options.timeout !== undefined && !options.wait) command.error('error: --timeout needs --wait');
  const targets = parseTargets(words, command).map(({ kind, name }) => {
    const scalable = SCALABLE.find((each) => each === kind);
    if (!scalable) return command.error(`error: only deployments and statefulsets scale, not ${kind.collection}`);
    if (!name && !options.selector?.trim()) command.error('error: say which to scale: names or --selector');
    return { kind: scalable, name };
  });
  await withClient(async (client) => {
    const chosen: Scaled[] = [];
    for (const target of targets) {
      const { objects, missing } = await fetchTargets(client, [target], options);
      throwIfMissing(missing);
      chosen.push(...objects.map(metaOf).map(({ namespace, name }) => ({ kind: target.kind, namespace, name })));
    }
    if (chosen.length === 0) throw new BerthError('NotFound', 'nothing matches the selector');
    const rollouts: RolloutTarget[] = [];
    for (const each of chosen) {
      rollouts.push({ ...each, generation: await scaleOne(client, each, options) });
      console.log(`${referenceTo(each.kind.name, each.name)} scaled`);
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
    .option('--timeout <duration>', 'give up waiting after this long, such as 90s', durationOption)
    .action(scale);
  for (const add of [addNamespaceOption, addSelectorOption]) add(command);
  addExamples(command, 'berth scale deploy/web --replicas 5 --wait');
}
