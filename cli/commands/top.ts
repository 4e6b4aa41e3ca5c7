import { type Command, Option } from 'commander';
import type { PodUsage, Usage } from '../../gen/berth/v1/pod_service_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { type Kind, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { parseMilli, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { withClient } from '../connection/session.ts';
import { namespaceFor, reportNothingFound, type ScopeOptions } from '../objects/targets.ts';
import { addAllNamespacesOption, addExamples, addNamespaceOption, addSelectorOption } from '../options/common.ts';
import { type Cell, formatTable } from '../output/table.ts';

const UNKNOWN = '<unknown>';
const NODES_TIMEOUT_MS = 180_000;

interface Options extends ScopeOptions {
  readonly sortBy?: 'cpu' | 'memory';
  readonly headers: boolean;
  readonly containers?: boolean;
}

interface Row {
  readonly usage: Usage | undefined;
  readonly cells: readonly Cell[];
}

const cpuOf = (usage?: Usage): string => (usage ? `${Math.round(usage.cpuMilli)}m` : UNKNOWN);
const memoryOf = (usage?: Usage): string => (usage ? `${Math.round(usage.memoryBytes / 2 ** 20)}Mi` : UNKNOWN);

function percent(used: number | undefined, whole: number): string {
  return used === undefined || whole === 0 ? UNKNOWN : `${Math.round((100 * used) / whole)}%`;
}

function print(kind: Kind, header: readonly string[], rows: Row[], options: Options): void {
  const part = options.sortBy === 'cpu' ? 'cpuMilli' : 'memoryBytes';
  if (options.sortBy) rows.sort((a, b) => (b.usage?.[part] ?? -1) - (a.usage?.[part] ?? -1));
  if (rows.length === 0) reportNothingFound([{ kind }], options);
  const lines = rows.map(({ cells }) => cells);
  process.stdout.write(formatTable(options.headers ? header : undefined, lines));
}

function checkScope(name: string | undefined, { selector, allNamespaces }: Options, command: Command): void {
  if (name === '') command.error('error: the name is empty');
  if (name && selector !== undefined) command.error('error: give a name or --selector, not both');
  if (name && allNamespaces) command.error('error: a name belongs to one namespace; use -n in place of -A');
}

function podRows(pod: PodUsage, { allNamespaces, containers }: Options): Row[] {
  const row = (usage: Usage | undefined, ...names: string[]): Row => ({
    usage,
    cells: [...(allNamespaces ? [pod.namespace] : []), pod.name, ...names, cpuOf(usage), memoryOf(usage)],
  });
  if (!containers) return [row(pod.usage)];
  return pod.usage ? pod.containers.map(({ name, usage }) => row(usage, name)) : [row(undefined, UNKNOWN)];
}

async function topPods(name: string | undefined, options: Options, command: Command): Promise<void> {
  checkScope(name, options, command);
  const request = { namespace: namespaceFor(kinds.Pod, options), labelSelector: options.selector, name };
  const rows: Row[] = [];
  await withClient(async (client) => {
    for await (const { pods } of client.pods.listPodUsage(request)) {
      rows.push(...pods.flatMap((pod) => podRows(pod, options)));
    }
  });
  if (name && rows.length === 0) refuse(`pod ${name} is not running`);
  const names = [...(options.allNamespaces ? ['NAMESPACE'] : []), ...(options.containers ? ['POD'] : []), 'NAME'];
  print(kinds.Pod, [...names, 'CPU(cores)', 'MEMORY(bytes)'], rows, options);
}

async function topNodes(name: string | undefined, options: Options, command: Command): Promise<void> {
  checkScope(name, options, command);
  const labelSelector = options.selector;
  const [{ nodes }, stored] = await withClient((client) =>
    Promise.all([
      client.pods.listNodeUsage({ name, labelSelector }, { timeoutMs: NODES_TIMEOUT_MS }),
      client.list(kinds.Node, { labelSelector }),
    ]),
  );
  const allocatable = new Map(stored.map((node) => [metaOf(node).name, node.status?.allocatable]));
  const rows = nodes.map(({ name: node, usage }) => {
    const { cpu = '0', memory = '0' } = allocatable.get(node) ?? {};
    const cpuShare = percent(usage?.cpuMilli, parseMilli(cpu));
    const memoryShare = percent(usage?.memoryBytes, parseQuantity(memory));
    return { usage, cells: [node, cpuOf(usage), cpuShare, memoryOf(usage), memoryShare] };
  });
  print(kinds.Node, ['NAME', 'CPU(cores)', 'CPU(%)', 'MEMORY(bytes)', 'MEMORY(%)'], rows, options);
}

export function register(program: Command): void {
  const top = program.command('top').description('Show the CPU and memory that pods or nodes use now.');
  const pods = top
    .command('pods')
    .aliases(['pod', 'po'])
    .description('Show what running pods use.')
    .option('--containers', 'a row for each container')
    .action(topPods);
  const nodes = top
    .command('nodes')
    .aliases(['node', 'no'])
    .description("Show what each node's machine uses, and its share of what the node offers.")
    .action(topNodes);
  for (const command of [pods, nodes]) {
    addSelectorOption(command)
      .argument('[name]', 'only this one')
      .addOption(new Option('--sort-by <what>', 'largest first').choices(['cpu', 'memory']))
      .option('--no-headers', 'leave out the header');
  }
  for (const add of [addNamespaceOption, addAllNamespacesOption]) add(pods);
  addExamples(top, 'berth top pods --sort-by cpu', 'berth top nodes');
  addExamples(pods, 'berth top pods -l app=web --containers');
  addExamples(nodes, 'berth top nodes --sort-by memory');
}
