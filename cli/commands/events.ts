import { type Command, Option } from 'commander';
import type { Event } from '../../gen/berth/v1/cluster_pb.ts';
import { type AnyObject, DEFAULT_NAMESPACE, kinds } from '../../libs/resources/kinds.ts';
import { addOutputOptions, formatObjects, inReadingOrder, type OutputOptions } from '../output/objects.ts';
import { addExamples, addNamespaceOption, withClient } from '../session.ts';
import { addAllNamespacesOption, fetchTargets, parseTargets, type ScopeOptions } from '../targets.ts';
import { watchObjects } from '../watch-objects.ts';

interface Options extends ScopeOptions, OutputOptions {
  readonly for?: string;
  readonly types?: string;
  readonly watch?: boolean;
}

async function events(options: Options, command: Command): Promise<void> {
  const [about] = options.for === undefined ? [] : parseTargets([options.for], command);
  const keep = (object: AnyObject): boolean => {
    const { involvedObject: involved, type } = object as Event;
    if (options.types !== undefined && options.types !== type) return false;
    return !about || (involved?.kind === about.kind.name && (about.name ?? involved.name) === involved.name);
  };
  // Events about nodes, and other objects without a namespace, are kept in the default one.
  const scope = about?.kind.namespaced === false ? { ...options, namespace: DEFAULT_NAMESPACE } : options;
  const targets = [{ kind: kinds.Event }];
  if (options.watch) return withClient((client) => watchObjects(client, targets, { ...scope, keep }));

  const { objects } = await withClient((client) => fetchTargets(client, targets, scope));
  const kept = inReadingOrder(objects.filter(keep), (object) => object);
  process.stdout.write(await formatObjects(kept, options));
  if (kept.length === 0 && (options.output ?? 'wide') === 'wide') console.error('No events found.');
}

export function register(program: Command): void {
  const command = program.command('events').description('Show what has happened lately, oldest first.');
  for (const add of [addNamespaceOption, addAllNamespacesOption, addOutputOptions]) add(command);
  command
    .option('--for <kind/name>', 'only events about this object, or this kind')
    .addOption(new Option('--types <type>', 'only events of this type').choices(['Normal', 'Warning']))
    .option('-w, --watch', 'keep printing new events')
    .action(events);
  addExamples(command, 'berth events --for deploy/web', 'berth events -A --types Warning --watch');
}
