import type { Command } from 'commander';
import { WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { controllerOf, findCondition, metaOf } from '../../libs/model/resources/metadata.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { withClient } from '../connection/session.ts';
import { fetchObject, referenceOf } from '../objects/targets.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { durationOption } from '../options/values.ts';

const RETAIN_MAX_MS = 86_400_000;

interface Options {
  readonly namespace: string;
  readonly retainNode?: number;
}

async function reschedule(word: string, { namespace, retainNode = 0 }: Options, command: Command): Promise<void> {
  if (retainNode > RETAIN_MAX_MS) command.error('error: --retain-node is at most 1d');
  const name = word.replace(/^(pods?|po)\//, '');
  await withClient(async (client) => {
    const pod = await fetchObject(client, kinds.Pod, { name, namespace });
    const owner = controllerOf(metaOf(pod));
    const refuse = (problem: string): never => {
      throw new BerthError('FailedPrecondition', `${referenceOf(pod)} ${problem}`);
    };
    if (owner === undefined) refuse('belongs to no workload, so nothing would start it again; delete it and apply it');
    const nodeName = pod.spec?.nodeName;
    const node = owner?.kind === 'StatefulSet' && nodeName ? await client.get(kinds.Node, nodeName) : undefined;
    if (findCondition(node?.status?.conditions, 'Ready')?.status === 'Unknown') {
      refuse(
        `may still be running on ${nodeName}, which is silent; if that machine is off, delete the pod with --force`,
      );
    }
    const request = { namespace, name, uid: metaOf(pod).uid, retainNodeSeconds: Math.ceil(retainNode / 1000) };
    await createClient(WorkloadService, client.channel).evict(request);
    console.log(`${referenceOf(pod)} is being replaced`);
  });
}

export function register(program: Command): void {
  const command = program
    .command('reschedule')
    .description('Stop one pod, if its disruption budgets allow, so that its workload places it afresh.')
    .argument('<pod>')
    .option('--retain-node <duration>', 'for this long, let the new pod run only on the same node', durationOption)
    .action(reschedule);
  addExamples(addNamespaceOption(command), 'berth reschedule db-2', 'berth reschedule db-2 --retain-node 5m');
}
