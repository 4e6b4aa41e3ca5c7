import { type Command, Option } from 'commander';
import { ApplyOutcome } from '../../gen/berth/v1/resource_service_pb.ts';
import { locateAll } from '../../libs/decisions/manifest/problems.ts';
import { kindOf, wrap } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { withClient } from '../connection/session.ts';
import { addFileOptions, addSkipUnsupportedOption, readManifests, reportProblems } from '../manifests/input.ts';
import { referenceOf } from '../objects/targets.ts';
import { addExamples, addNamespaceOption, addTimeoutOption } from '../options/common.ts';
import { waitForRollouts } from '../workloads/rollout-wait.ts';

const APPLY_TIMEOUT_MS = 120_000;

interface Options {
  readonly dryRun?: 'server' | 'client' | 'none';
  readonly wait?: boolean;
  readonly timeout?: number;
}

async function apply({ dryRun = 'none', wait, timeout }: Options, command: Command): Promise<void> {
  if (wait && dryRun !== 'none') command.error('error: a dry run leaves nothing to --wait for');
  if (timeout !== undefined && !wait) command.error('error: --timeout needs --wait');
  const manifests = await readManifests(command, { admit: dryRun === 'client' });
  const objects = manifests.map(({ object }) => object);
  if (dryRun === 'client' || objects.length === 0) {
    process.stdout.write(objects.map((object) => `${referenceOf(object)} valid (dry run)\n`).join(''));
    return;
  }

  await withClient(async (client) => {
    const request = { resources: objects.map(wrap), dryRun: dryRun === 'server' };
    const { results, problems } = await client.resources.apply(request, { timeoutMs: APPLY_TIMEOUT_MS });
    reportProblems(locateAll(manifests, problems));
    const lines = objects.map((object, index) => {
      const outcome = ApplyOutcome[results[index]?.outcome ?? ApplyOutcome.UNSPECIFIED].toLowerCase();
      return `${referenceOf(object)} ${outcome}${request.dryRun ? ' (dry run)' : ''}\n`;
    });
    process.stdout.write(lines.join(''));
    if (!wait) return;
    const targets = objects.map((object, index) => {
      const { namespace, name } = metaOf(object);
      return { kind: kindOf(object), namespace, name, generation: results[index]?.generation };
    });
    await waitForRollouts(client, targets, { timeoutMs: timeout });
  });
}

export function register(program: Command): void {
  const command = program
    .command('apply')
    .description('Create or update the objects in Kubernetes manifests. If any has a mistake, none is stored.');
  for (const add of [addFileOptions, addNamespaceOption, addSkipUnsupportedOption]) add(command);
  const dryRun = new Option('--dry-run [where]', 'check, but store nothing; client needs no cluster');
  command
    .addOption(dryRun.choices(['server', 'client', 'none']).preset('server'))
    .option('--wait', 'wait until workloads are ready and Jobs complete; fail if one fails');
  addTimeoutOption(command).action(apply);
  addExamples(command, 'berth apply -f shop.yaml --wait', 'helm template shop ./chart | berth apply -n shop -f -');
}
