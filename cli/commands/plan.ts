import { clone, toJson } from '@bufbuild/protobuf';
import { type Command, Option } from 'commander';
import { ClusterService, type PlanResponse, PlanResponseSchema } from '../../gen/berth/v1/cluster_service_pb.ts';
import { type Problem, type Resource, ResourceSchema } from '../../gen/berth/v1/resource_pb.ts';
import { ApplyOutcome, type ApplyResult } from '../../gen/berth/v1/resource_service_pb.ts';
import { BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { locateAll } from '../../libs/decisions/manifest/problems.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import { unwrap, wrap } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { withClient } from '../connection/session.ts';
import { addFileOptions, addSkipUnsupportedOption, readManifests, reportProblems } from '../manifests/input.ts';
import { loadPlan, savePlan } from '../manifests/saved-plan.ts';
import { addExamples, addNamespaceOption, formatOption } from '../options/common.ts';
import { formatData } from '../output/objects.ts';
import { formatPlan } from '../output/plan.ts';

const TIMEOUT = { timeoutMs: 120_000 };
/** A status written between the check and the apply also changes an object's version, and is no reason to give up. */
const APPLY_TRIES = 5;

interface Options {
  readonly output?: 'json' | 'yaml';
  readonly save?: string;
  readonly apply?: string;
}

function askForPlan(client: BerthClient, resources: Resource[]): Promise<PlanResponse> {
  return createClient(ClusterService, client.channel).plan({ resources }, TIMEOUT);
}

async function showPlan({ output, save }: Options, command: Command): Promise<void> {
  const manifests = await readManifests(command);
  const resources = manifests.map(({ object }) => wrap(object));
  const plan = await withClient((client) => askForPlan(client, resources));
  reportProblems(locateAll(manifests, plan.problems));
  for (const warning of plan.forecast?.warnings ?? []) console.error(`warning: ${printable(warning)}`);
  const json = toJson(PlanResponseSchema, plan, { alwaysEmitImplicit: true });
  process.stdout.write(output ? await formatData(json, output) : formatPlan(plan));
  if (save === undefined) return;
  await savePlan(save, { resources, fingerprint: plan.fingerprint });
  console.error(printable(`Saved. To carry it out: berth plan --apply ${save}`));
}

function refuseIfStale(problems: readonly Problem[], changed: boolean): void {
  const refusal = problems.find(({ warning }) => !warning);
  if (refusal === undefined && !changed) return;
  const cause = refusal
    ? `${refusal.field}: ${refusal.message}`
    : 'its objects have changed, or its pods would no longer go where it says';
  throw new BerthError('Aborted', printable(`the plan is stale, so nothing was applied: ${cause}; make a new plan`));
}

/** Plans again, and applies only if the plan is the same and its objects stay as they were just read. */
async function applySaved(client: BerthClient, path: string): Promise<ApplyResult[]> {
  const saved = await loadPlan(path);
  for (let tries = 1; ; tries++) {
    const { problems, changes, fingerprint } = await askForPlan(client, saved.resources);
    refuseIfStale(problems, fingerprint !== saved.fingerprint);
    const resources = saved.resources.map((resource) => clone(ResourceSchema, resource));
    for (const [index, { metadata }] of resources.map(unwrap).entries()) {
      if (metadata) metadata.resourceVersion = changes[index]?.resourceVersion ?? '';
    }
    try {
      const applied = await client.resources.apply({ resources }, TIMEOUT);
      refuseIfStale(applied.problems, false);
      return applied.results;
    } catch (error) {
      if (!hasCode(error, 'Aborted') || tries === APPLY_TRIES) throw error;
    }
  }
}

async function plan(options: Options, command: Command): Promise<void> {
  const { apply } = options;
  if (apply === undefined) return showPlan(options, command);
  for (const { name, outcome } of await withClient((client) => applySaved(client, apply))) {
    console.log(`${referenceTo(name?.kind ?? '', name?.name ?? '')} ${ApplyOutcome[outcome].toLowerCase()}`);
  }
}

export function register(program: Command): void {
  const command = program
    .command('plan')
    .description('Show what an apply would change and where its pods would go, or why not. Changes nothing.');
  for (const add of [addFileOptions, addNamespaceOption, addSkipUnsupportedOption]) add(command);
  const others = ['filename', 'recursive', 'namespace', 'skipUnsupported', 'output', 'save'];
  command
    .addOption(formatOption('print in this form', ['json', 'yaml']))
    .option('--save <file>', 'also write the plan to a file, for --apply')
    .addOption(new Option('--apply <file>', 'carry out a saved plan, unless it has gone stale').conflicts(others))
    .action(plan);
  addExamples(
    command,
    'berth plan -f shop.yaml',
    'berth plan -f shop.yaml --save shop.plan',
    'berth plan --apply shop.plan',
  );
}
