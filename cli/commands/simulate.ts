import { type Command, Option } from 'commander';
import { escapeUnsafe, printable } from '../../libs/basics/text/wording.ts';
import { explainWait } from '../../libs/decisions/placement/explain/why.ts';
import { type PlacementStrategy, workloadOf } from '../../libs/decisions/placement/pod.ts';
import { reasonsByNode, type Simulation, simulate } from '../../libs/decisions/placement/preview/simulate.ts';
import { addSkipUnsupportedOption, readManifests } from '../manifests/input.ts';
import { addExamples, addNamespaceOption, formatOption } from '../options/common.ts';
import { explanationLines } from '../output/explanation.ts';
import { formatTable } from '../output/table.ts';
import { write } from '../output/write.ts';

interface Options {
  readonly output?: 'json';
  readonly placementStrategy: PlacementStrategy;
}

/** Yields pieces, since a reason for every node and every pending pod can exceed the longest string. */
function* asJson({ placed, pending, state }: Simulation): Generator<string> {
  const json = (value: unknown): string => escapeUnsafe(JSON.stringify(value));
  const entries = placed.map(({ pod, node }) => `\n    ${json({ pod: pod.key, node, replicas: pod.replicaNodes })}`);
  yield `{\n  "placed": [${entries.join(',')}${entries.length > 0 ? '\n  ' : ''}],\n  "pending": [`;
  let separator = '';
  for (const waiting of pending) {
    const reasons = json(reasonsByNode(state, waiting));
    for (const { key } of waiting.pods) {
      yield `${separator}\n    {"pod":${json(key)},"reasons":${reasons}}`;
      separator = ',';
    }
  }
  yield `${pending.length > 0 ? '\n  ' : ''}]\n}\n`;
}

function* asText({ placed, pending, replicas, state }: Simulation): Generator<string> {
  const unplaced = pending.flatMap(({ pods }) => pods.map(({ key }) => [key, '<pending>', '']));
  const rows = [...placed.map(({ pod, node }) => [pod.key, node, pod.replicaNodes?.join(',') ?? '']), ...unplaced];
  const headings = ['POD', 'NODE', ...(placed.some(({ pod }) => pod.replicaNodes) ? ['VOLUME REPLICAS'] : [])];
  yield formatTable(
    headings,
    rows.map((row) => row.slice(0, headings.length)),
  );
  for (const { claim, node } of replicas) yield `${printable(`claim ${claim} would get a replica on ${node}`)}\n`;
  for (const { pods, obstacle } of pending) {
    const why = explainWait(state, pods[0], obstacle);
    const headline = `${why.pod}${pods.length > 1 ? ` and ${pods.length - 1} more` : ''}: ${why.message}`;
    yield `\n${[printable(headline), ...explanationLines(why, { counts: false })].join('\n')}\n`;
  }
  yield `\n${placed.length} placed, ${unplaced.length} pending.\n`;
}

function warningsOf({ state, stopped, warnings }: Simulation): string[] {
  const strays = [...state.placed.values()].filter(({ nodeState }) => !state.nodes.has(nodeState.node.name));
  const sizeless = [...state.nodes.values()].filter(({ node }) => node.allocatable.size === 1);
  return [
    ...(state.nodes.size === 0 ? ['the input has no Nodes'] : []),
    ...sizeless.map(({ node }) => `Node ${node.name} has no status.allocatable, so only pods without requests fit`),
    ...strays.map(({ pod, nodeState }) => `${pod.key} is on ${nodeState.node.name}, which is not among the Nodes`),
    ...stopped.map(({ pod, reason }) => `${pod.key} would be stopped: ${reason}`),
    ...warnings.map(({ app, message }) => `${workloadOf(app)}: ${message}`),
  ];
}

async function run({ output, placementStrategy }: Options, command: Command): Promise<void> {
  const manifests = await readManifests(command, { admit: true });
  const objects = manifests.map(({ object }) => object);
  const simulation = simulate(objects, placementStrategy);
  for (const warning of warningsOf(simulation)) console.error(`warning: ${printable(warning)}`);
  for (const piece of (output === 'json' ? asJson : asText)(simulation)) await write(process.stdout, piece);
}

export function register(program: Command): void {
  const command = program
    .command('simulate')
    .description(
      'Place the pods and workloads in some files on the Nodes in them, with the real scheduler and no cluster.',
    )
    .option('-f, --filename <path...>', 'YAML or JSON files, folders, or - for standard input')
    .option('-R, --recursive', 'read subfolders too');
  for (const add of [addNamespaceOption, addSkipUnsupportedOption]) add(command);
  const strategy = new Option('--placement-strategy <strategy>', 'how to place pods that name no strategy');
  command
    .addOption(strategy.choices(['spread', 'binpack']).default('spread'))
    .addOption(formatOption('print in this form'))
    .action(run);
  addExamples(command, 'berth simulate -f nodes.yaml shop.yaml', 'berth simulate -f fleet/ -o json');
}
