import { toJson } from '@bufbuild/protobuf';
import { type Command, Option } from 'commander';
import { ClusterService, WhyResponseSchema } from '../../gen/berth/v1/cluster_service_pb.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { findKind, kinds } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { addClusterOption, addExamples, addNamespaceOption, withClient } from '../connection/session.ts';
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
  const answer = await withClient((client) =>
    createClient(ClusterService, client.channel).why({ namespace, name, cluster }),
  );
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
    .addOption(new Option('-o, --output <format>', 'print in this form').choices(['json', 'yaml']))
    .action(why);
  addExamples(command, 'berth why db-2', 'berth why -n shop web-5d9c7b6f4a-x2k8p -o json');
}
