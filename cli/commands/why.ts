import { toJson } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import { ClusterService, WhyResponseSchema } from '../../gen/berth/v1/cluster_service_pb.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { findKind, kinds } from '../../libs/model/resources/kinds.ts';
import { withService } from '../connection/session.ts';
import { addClusterOption, addExamples, addNamespaceOption, formatOption } from '../options/common.ts';
import { explanationLines } from '../output/explanation.ts';
import { formatData } from '../output/objects.ts';

interface Options {
  readonly namespace: string;
  readonly cluster?: string;
  readonly output?: 'json' | 'yaml';
}

async function why(pod: string, { namespace, cluster, output }: Options, command: Command): Promise<void> {
  const [, kind = 'pod', name] = /^(?:([^/]+)\/)?([^/]+)$/.exec(pod) ?? [];
  if (name === undefined || findKind(kind) !== kinds.Pod) {
    return command.error('error: name one pod, as NAME or pod/NAME, and its namespace with -n');
  }
  const answer = await withService(ClusterService, (service) => service.why({ namespace, name, cluster }));
  if (output) {
    process.stdout.write(await formatData(toJson(WhyResponseSchema, answer, { alwaysEmitImplicit: true }), output));
    return;
  }
  const headline = `${answer.pod} ${answer.node === '' ? 'has no node' : 'is not waiting'}: ${answer.message}`;
  process.stdout.write(`${[printable(headline), ...explanationLines(answer)].join('\n')}\n`);
}

export function register(program: Command): void {
  const command = program
    .command('why')
    .description(
      'Explain why a pod has no node, which nodes came closest, and the smallest change that would place it.',
    )
    .argument('<pod>', 'NAME or pod/NAME');
  addClusterOption(addNamespaceOption(command))
    .addOption(formatOption('print in this form', ['json', 'yaml']))
    .action(why);
  addExamples(command, 'berth why db-2', 'berth why -n shop web-5d9c7b6f4a-x2k8p -o json');
}
