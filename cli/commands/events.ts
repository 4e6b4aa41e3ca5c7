import { type Command, Option } from 'commander';
import type { Event } from '../../gen/berth/v1/cluster_pb.ts';
import { hasCode } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { isAbout } from '../../libs/model/resources/event-subject.ts';
import { type AnyObject, DEFAULT_NAMESPACE, kinds } from '../../libs/model/resources/kinds.ts';
import { withClient } from '../connection/session.ts';
import { fetchTargets, namespaceFor, type ObjectTarget, parseTargets, type ScopeOptions } from '../objects/targets.ts';
import { watchObjects } from '../objects/watch.ts';
import { addAllNamespacesOption, addExamples, addNamespaceOption } from '../options/common.ts';
import { addOutputOptions, formatObjects, inReadingOrder, type OutputOptions } from '../output/objects.ts';

interface Options extends ScopeOptions, OutputOptions {
  readonly for?: string;
  readonly types?: string;
  readonly watch?: boolean;
}

/** The object that currently has the name, if there is one and the caller may read it. */
async function findHolder(
  client: BerthClient,
  { kind, name }: ObjectTarget,
  options: Options,
): Promise<AnyObject | undefined> {
  if (name === undefined || (kind.namespaced && options.allNamespaces)) return undefined;
  return client.get(kind, name, namespaceFor(kind, options)).catch((error) => {
    if (!hasCode(error, 'PermissionDenied')) throw error;
    return undefined;
  });
}

async function show(client: BerthClient, about: ObjectTarget | undefined, options: Options): Promise<void> {
  const holder = about && (await findHolder(client, about, options));
  // Events about nodes, and other objects without a namespace, are kept in the default one.
  const scope = about?.kind.namespaced === false ? { ...options, namespace: DEFAULT_NAMESPACE } : options;
  const targets = [{ kind: kinds.Event }];
  const isWanted = (object: AnyObject): boolean => {
    const { involvedObject: involved, type } = object as Event;
    if (options.types !== undefined && options.types !== type) return false;
    return !about || (involved?.kind === about.kind.name && (about.name ?? involved.name) === involved.name);
  };
  const found = (await fetchTargets(client, targets, scope)).objects.filter(isWanted) as Event[];
  // Exclude the earlier objects of this name, rather than keep only the current one, so that a watch shows later ones
  // too.
  const earlier = new Set(
    found.flatMap((event) => (holder && !isAbout(event, holder) ? event.involvedObject?.uid : [])),
  );
  const keep = (object: AnyObject): boolean => isWanted(object) && !earlier.has((object as Event).involvedObject?.uid);
  if (options.watch) return watchObjects(client, targets, { ...scope, keep });

  const kept = inReadingOrder(found.filter(keep), (object) => object);
  process.stdout.write(await formatObjects(kept, options));
  if (kept.length === 0 && (options.output ?? 'wide') === 'wide') console.error('No events found.');
}

function events(options: Options, command: Command): Promise<void> {
  const [about] = options.for === undefined ? [] : parseTargets([options.for], command);
  return withClient((client) => show(client, about, options));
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
