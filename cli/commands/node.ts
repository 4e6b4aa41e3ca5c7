import { create } from '@bufbuild/protobuf';
import { type Command, Option } from 'commander';
import { type Node, type NodeSpec, NodeSpecSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { quote } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { withClient } from '../connection/session.ts';
import { addDisks } from '../nodes/disks.ts';
import { type DrainFlags, drain } from '../nodes/drain.ts';
import { applyKeyEdits, changeTaints, isChange, parseKeyEdit, parseTaintChange } from '../nodes/edits.ts';
import { editObject, requireTargets } from '../objects/targets.ts';
import { addExamples, addSelectorOption } from '../options/common.ts';
import { durationOption, secondsOption, sizeOption } from '../options/values.ts';

/** Runs `work` on each node that is named or selected, in turn, once all are known to exist. */
async function forEachNode(
  names: readonly string[],
  command: Command,
  work: (client: BerthClient, name: string) => Promise<void>,
): Promise<void> {
  const { selector } = command.opts<{ selector?: string }>();
  if (names.length > 0 && selector !== undefined) command.error('error: give names or --selector, not both');
  if (names.includes('') || (names.length === 0 && !selector?.trim()))
    command.error('error: say which nodes: names or --selector');
  const wanted = names.length > 0 ? [...new Set(names.map((name) => name.replace(/^nodes?\//, '')))] : [undefined];
  await withClient(async (client) => {
    const targets = wanted.map((name) => ({ kind: kinds.Node, name }));
    const nodes = await requireTargets(client, targets, { namespace: '', selector }, 'no node matches the selector');
    for (const node of nodes) await work(client, metaOf(node).name);
  });
}

function editNodes(
  names: readonly string[],
  command: Command,
  done: string,
  edit: (node: Node) => Node,
): Promise<void> {
  return forEachNode(names, command, async (client, name) => {
    const { changed } = await editObject(client, { kind: kinds.Node, namespace: '', name }, edit);
    console.log(`${referenceTo('Node', name)} ${changed ? done : 'unchanged'}`);
  });
}

function withSpec(node: Node, change: (spec: NodeSpec) => Partial<NodeSpec>): Node {
  const spec = node.spec ?? create(NodeSpecSchema);
  return { ...node, spec: { ...spec, ...change(spec) } };
}

interface Editor<Change> {
  readonly description: string;
  readonly forms: string;
  readonly examples: readonly string[];
  readonly done: string;
  parse(word: string): Change | undefined;
  edit(node: Node, changes: readonly Change[]): Node;
}

function addEditor<Change>(
  parent: Command,
  name: string,
  { description, forms, examples, done, parse, edit }: Editor<Change>,
): void {
  const command: Command = parent
    .command(name)
    .description(description)
    .argument('<words...>', `node names, then changes: ${forms}`);
  // Accepted for scripts written for kubectl. Berth always overwrites.
  addSelectorOption(command).addOption(new Option('--overwrite').hideHelp());
  addExamples(command, ...examples).action((words: string[]) => {
    const first = words.findIndex(isChange);
    if (first < 0) command.error(`error: give at least one change: ${forms}`);
    const changes = words
      .slice(first)
      .map((word) => parse(word) ?? command.error(`error: cannot read ${quote(word)}; write ${forms}`));
    return editNodes(words.slice(0, first), command, done, (node) => edit(node, changes));
  });
}

function addCordon(parent: Command, name: string, description: string): void {
  const command = addSelectorOption(parent.command(name).description(description).argument('[nodes...]'));
  addExamples(command, `berth node ${name} n17`).action((names: string[]) =>
    editNodes(names, command, `${name}ed`, (node) => withSpec(node, () => ({ unschedulable: name === 'cordon' }))),
  );
}

function addDrain(parent: Command): void {
  const command = parent
    .command('drain')
    .description('Cordon nodes and move their pods and volumes off, one node after another, within disruption budgets.')
    .argument('[nodes...]')
    .option('--force', "also stop pods that nothing would replace, and a Deployment's last ready pod")
    .option('--plan', 'show what would move and where, how much data, and what is in the way; change nothing')
    .option('--dry-run', 'the same as --plan')
    .option('--leave-volumes', 'for a reboot: only stop the pods that have volumes, until the node is uncordoned')
    .option('--bandwidth <quantity>', 'most bytes a second to copy, such as 100Mi', sizeOption)
    .option('--max-pause <duration>', 'longest last copy to stop a pod for (default: 60s)', secondsOption)
    .option('--timeout <duration>', 'give up on a node after this long, such as 10m', durationOption);
  // Accepted for scripts written for kubectl. Berth always does both.
  for (const flag of ['--ignore-daemonsets', '--delete-emptydir-data']) command.addOption(new Option(flag).hideHelp());
  addExamples(
    addSelectorOption(command),
    'berth node drain n17 --plan',
    'berth node drain n17 --bandwidth 100Mi',
    'berth node drain -l rack=r3 --timeout 10m',
  );
  command.action((names: string[], options: DrainFlags) =>
    forEachNode(names, command, (client, name) => drain(client, name, options)),
  );
}

export function register(program: Command): void {
  const parent = program.command('node').description('Label, taint, cordon and drain machines, and see their disks.');
  addExamples(parent, 'berth node label n17 rack=r3', 'berth node drain n17');
  addEditor(parent, 'label', {
    description: 'Set or remove labels, which placement rules read as attributes.',
    forms: 'KEY=VALUE, or KEY- to remove',
    examples: ['berth node label n17 n18 rack=r3 spare-'],
    done: 'labeled',
    parse: parseKeyEdit,
    edit: (node, changes) => ({
      ...node,
      metadata: { ...metaOf(node), labels: applyKeyEdits(metaOf(node).labels, changes) },
    }),
  });
  addEditor(parent, 'taint', {
    description: 'Set or remove taints, which keep off the pods that do not tolerate them.',
    forms: 'KEY[=VALUE]:EFFECT, or KEY[:EFFECT]- to remove',
    examples: ['berth node taint n17 gpu=yes:NoSchedule', 'berth node taint n17 gpu-'],
    done: 'taints changed',
    parse: parseTaintChange,
    edit: (node, changes) => withSpec(node, ({ taints }) => ({ taints: changeTaints(taints, changes) })),
  });
  addEditor(parent, 'resource', {
    description: 'Set or remove extended resources, such as licences, which pods can then request.',
    forms: 'DOMAIN/NAME=QUANTITY, or DOMAIN/NAME- to remove',
    examples: ['berth node resource n17 example.com/licence=4'],
    done: 'resources changed',
    // Only the agent may offer a resource without a domain, such as cpu.
    parse: (word) => (/^[^=]+\//.test(word) ? parseKeyEdit(word) : undefined),
    edit: (node, changes) =>
      withSpec(node, (spec) => ({ extendedResources: applyKeyEdits(spec.extendedResources, changes) })),
  });
  addCordon(parent, 'cordon', 'Keep new pods off nodes. Those that run there stay.');
  addCordon(parent, 'uncordon', 'Let nodes take new pods again. This also ends a drain.');
  addDrain(parent);
  addDisks(parent);
}
