import type { Command } from 'commander';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { inParallel } from '../../libs/basics/async/in-parallel.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { withClient } from '../connection/session.ts';
import { reportNothingFound, type ScopeOptions } from '../objects/targets.ts';
import { addExamples, addNamespaceOption, addSelectorOption } from '../options/common.ts';
import { countOption } from '../options/values.ts';
import { asLines, write } from '../output/write.ts';
import {
  addContainerOption,
  chooseContainer,
  choosePod,
  containerOf,
  fetchTarget,
  type PodTarget,
  parsePodTarget,
  podsOf,
} from '../pods/choose.ts';

const SELECTOR_TAIL_LINES = 10;
const FOLLOWED_MAX = 200;
const ALL_LINES = -1;

interface Options extends ScopeOptions {
  readonly container?: string;
  readonly follow?: boolean;
  readonly previous?: boolean;
  readonly tail?: number;
  readonly allContainers?: boolean;
  readonly allPods?: boolean;
  readonly prefix?: boolean;
}

async function podsFor(client: BerthClient, target: PodTarget | undefined, options: Options): Promise<Pod[]> {
  const { namespace, selector: labelSelector } = options;
  if (target === undefined) return client.list(kinds.Pod, { namespace, labelSelector });
  const object = await fetchTarget(client, target, namespace);
  return options.allPods ? podsOf(client, object) : [await choosePod(client, object)];
}

function containersFor(pod: Pod, { allContainers, container }: Options, alone: boolean): string[] {
  const { initContainers = [], containers = [] } = pod.spec ?? {};
  if (allContainers) return [...initContainers, ...containers].map(({ name }) => name);
  // A pod that lacks the container is left for the API to refuse, so that the others are still read.
  return [alone ? chooseContainer(pod, container).name : container || containerOf(pod).name];
}

async function printLogs(client: BerthClient, pods: readonly Pod[], options: Options): Promise<void> {
  const { namespace, follow, previous, selector } = options;
  const tail = options.tail ?? (selector === undefined ? ALL_LINES : SELECTOR_TAIL_LINES);
  const sources = pods.flatMap((pod) =>
    containersFor(pod, options, pods.length === 1).map((container) => ({ name: metaOf(pod).name, container })),
  );
  if (follow && sources.length > FOLLOWED_MAX) {
    throw new BerthError('OutOfRange', `that is ${sources.length} containers; at most ${FOLLOWED_MAX} can be followed`);
  }
  const tailLines = tail === ALL_LINES ? undefined : tail;
  await inParallel(sources, { limit: follow ? sources.length : 1 }, async ({ name, container }) => {
    const label = printable(`[pod/${name}/${container}] `);
    const prefix = options.prefix || options.allPods ? label : '';
    const pieces = client.logs(name, { namespace, container, follow, previous, tailLines });
    try {
      for await (const data of prefix || sources.length > 1 ? asLines(pieces, prefix) : pieces) {
        await write(process.stdout, data);
      }
    } catch (error) {
      if (sources.length === 1 || !(error instanceof BerthError)) throw error;
      console.error(`error: ${label}${error.message}`);
      process.exitCode = 1;
    }
  });
}

async function logs(
  word: string | undefined,
  named: string | undefined,
  given: Options,
  command: Command,
): Promise<void> {
  if (named !== undefined && given.container !== undefined) command.error('error: name the container once');
  const options = { ...given, container: named ?? given.container };
  if (word !== undefined && options.selector !== undefined) command.error('error: give a name or --selector, not both');
  if (word === undefined && !options.selector?.trim())
    command.error('error: name a pod or a workload, or give --selector');
  if (options.allContainers && options.container)
    command.error('error: give a container or --all-containers, not both');
  const target = word === undefined ? undefined : parsePodTarget(word, command);
  await withClient(async (client) => {
    const pods = await podsFor(client, target, options);
    if (pods.length === 0) reportNothingFound([{ kind: kinds.Pod }], options);
    else await printLogs(client, pods, options);
  });
}

export function register(program: Command): void {
  const command = program
    .command('logs')
    .description("Print a container's output.")
    .argument('[pod]', 'POD, or KIND/NAME for one pod of a workload or Service')
    .argument('[container]', 'the same as -c')
    .option('-f, --follow', 'go on until the container exits')
    .option('-p, --previous', 'the run before the last restart')
    .option('--tail <lines>', 'only the last lines; -1 for all, the default, which with -l is 10', (text) =>
      text === '-1' ? ALL_LINES : countOption(text),
    )
    .option('--all-containers', 'every container, init containers too')
    .option('--all-pods', 'every pod of the workload or Service, with --prefix')
    .option('--prefix', 'start each line with its pod and container')
    .action(logs);
  for (const add of [addContainerOption, addSelectorOption, addNamespaceOption]) add(command);
  addExamples(command, 'berth logs -f deployment/web', 'berth logs db-0 --previous', 'berth logs -l app=web --prefix');
}
