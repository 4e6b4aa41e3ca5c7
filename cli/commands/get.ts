import type { Command } from 'commander';
import { withClient } from '../connection/session.ts';
import { getOffers, offerNamesIn } from '../nodes/offers.ts';
import {
  fetchTargets,
  parseTargets,
  reportNothingFound,
  type ScopeOptions,
  throwIfMissing,
} from '../objects/targets.ts';
import { watchObjects } from '../objects/watch.ts';
import {
  addAllNamespacesOption,
  addClusterOption,
  addExamples,
  addNamespaceOption,
  addSelectorOption,
} from '../options/common.ts';
import { addOutputOptions, formatObjects, inReadingOrder, type OutputOptions } from '../output/objects.ts';

interface Options extends ScopeOptions, OutputOptions {
  readonly cluster?: string;
  readonly watch?: boolean;
  readonly ignoreNotFound?: boolean;
}

async function get(words: string[], options: Options, command: Command): Promise<void> {
  const offerNames = offerNamesIn(words);
  if (offerNames) return getOffers(offerNames, options, command);
  const targets = parseTargets(words, command);
  const showKind = new Set(targets.map(({ kind }) => kind)).size > 1;
  if (options.watch) return withClient((client) => watchObjects(client, targets, { ...options, showKind }), options);

  const { objects, missing } = await withClient((client) => fetchTargets(client, targets, options), options);
  const one = targets.length === 1 && targets[0]?.name !== undefined;
  if (objects.length > 0 || missing.length === 0) {
    const ordered = inReadingOrder(objects, (object) => object);
    process.stdout.write(await formatObjects(ordered, { ...options, showKind, one }));
  }
  if (options.ignoreNotFound) return;
  throwIfMissing(missing);
  if (objects.length === 0 && (options.output ?? 'wide') === 'wide') reportNothingFound(targets, options);
}

export function register(program: Command): void {
  const command = program
    .command('get')
    .description('List objects, or print them as manifests.')
    .argument('<what...>', 'KIND[,KIND…] [NAME…], KIND/NAME…, all, or offers');
  for (const add of [addNamespaceOption, addAllNamespacesOption, addSelectorOption, addOutputOptions]) add(command);
  addClusterOption(command)
    .option('-w, --watch', 'keep printing changes')
    .option('--show-labels', 'add a column of labels')
    .option('--ignore-not-found', 'say nothing about a name that does not exist')
    .action(get);
  addExamples(command, 'berth get pods -o wide', 'berth get deploy,svc -A -l app=shop', 'berth get deploy/web -o yaml');
}
