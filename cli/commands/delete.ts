import { type Command, Option } from 'commander';
import { BerthError, invalid } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { throwIfRefused } from '../../libs/decisions/manifest/problems.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import { type AnyObject, requireKind } from '../../libs/model/resources/kinds.ts';
import { withClient } from '../connection/session.ts';
import { addFileOptions, readFiles } from '../manifests/input.ts';
import { followUntil, idOf, type ObjectId, withDeadline } from '../objects/follow.ts';
import {
  describeMissing,
  fetchTargets,
  namespaceFor,
  parseTargets,
  reportNothingFound,
  type ScopeOptions,
  throwIfMissing,
} from '../objects/targets.ts';
import { addExamples, addNamespaceOption, addSelectorOption, addTimeoutOption } from '../options/common.ts';
import { countOption } from '../options/values.ts';

const DELETE_TIMEOUT_MS = 120_000;
const HINT_DELAY_MS = 2_000;

interface Options extends ScopeOptions {
  readonly filename?: string[];
  readonly all?: boolean;
  readonly force?: boolean;
  readonly deleteData?: boolean;
  readonly gracePeriod?: number;
  readonly ignoreNotFound?: boolean;
  readonly wait: 'true' | 'false';
  readonly timeout?: number;
}

type Chooser = (client: BerthClient) => Promise<ObjectId[]>;

async function chooseFromFiles(words: string[], options: Options, command: Command): Promise<Chooser> {
  if (words.length > 0 || options.all || options.selector !== undefined) {
    command.error('error: with -f, give no names, --selector or --all');
  }
  const { manifests, problems } = await readFiles(command, { skipUnsupported: true });
  // Only what identifies an object matters here: a field that could not be applied is no reason to keep it.
  throwIfRefused(problems.filter(({ field }) => /^(|kind|apiVersion|items|metadata(\.name.*)?)$/.test(field)));
  if (manifests.length + problems.length === 0) invalid('the input holds no objects');
  return async () => manifests.map(({ object }) => idOf(object));
}

function chooseFromWords(words: string[], options: Options, command: Command): Chooser {
  const targets = parseTargets(words, command);
  const named = targets.flatMap(({ kind, name }) =>
    name ? { kind, name, namespace: namespaceFor(kind, options) } : [],
  );
  if (named.length > 0 && options.all) command.error('error: give names or --all, not both');
  if (named.length > 0) return async () => named;
  // An empty selector, as from an unset variable, would match everything.
  if (!options.all && !options.selector?.trim())
    command.error('error: say which to delete: names, --selector or --all');
  return async (client) => {
    const { objects } = await fetchTargets(client, targets, options);
    if (objects.length === 0) reportNothingFound(targets, options);
    return objects.map(idOf);
  };
}

async function waitUntilGone(client: BerthClient, deleted: readonly ObjectId[], timeoutMs: number): Promise<void> {
  const hint = 'waiting for pods to stop and volumes to be let go; Ctrl-C ends the wait but not the deletion';
  const hintTimer = setTimeout(() => console.error(hint), HINT_DELAY_MS);
  // An object without a deletion timestamp is a new one of the same name, such as a StatefulSet creates.
  const settles = (_: ObjectId, object: AnyObject | undefined): boolean => !object?.metadata?.deletionTimestamp;
  const left = await withDeadline(timeoutMs, (signal) => followUntil(client, deleted, { signal, settles })).finally(
    () => clearTimeout(hintTimer),
  );
  if (left.length === 0) return;
  const names = left.map(({ kind, name }) => referenceTo(kind.name, name)).join(', ');
  throw new BerthError('DeadlineExceeded', `timed out; still being deleted: ${names}`);
}

async function remove(words: string[], options: Options, command: Command): Promise<void> {
  const choose = await (options.filename ? chooseFromFiles : chooseFromWords)(words, options, command);
  await withClient(async (client) => {
    const names = (await choose(client)).map((each) => ({ ...each, kind: each.kind.name }));
    if (names.length === 0) return;
    const { force, deleteData, gracePeriod: gracePeriodSeconds } = options;
    if (deleteData && !names.some(({ kind }) => kind === 'PersistentVolumeClaim')) {
      command.error('error: --delete-data is for claims, and none is named');
    }
    if (force) {
      const isData = names.some(({ kind }) => kind === 'PersistentVolume' || kind === 'VolumeSnapshot');
      const risk = isData ? 'a node to wipe the data; it stays on the disk' : 'a pod to stop; it may still be running';
      console.error(`warning: --force does not wait for ${risk}`);
    }
    const request = { names, force, deleteData, gracePeriodSeconds };
    const { deleted, notFound } = await client.resources.delete(request, { timeoutMs: DELETE_TIMEOUT_MS });
    process.stdout.write(deleted.map(({ kind, name }) => `${referenceTo(kind, name)} deleted\n`).join(''));
    if (options.wait === 'true') {
      const awaited = deleted.map(({ kind, namespace, name }) => ({ kind: requireKind(kind), namespace, name }));
      await waitUntilGone(client, awaited, options.timeout ?? 0);
    }
    // An object that a selector matched may have gone by itself since.
    if (options.ignoreNotFound || options.all || options.selector !== undefined) return;
    throwIfMissing(notFound.map(({ kind, name, namespace }) => describeMissing(kind, name, namespace)));
  });
}

export function register(program: Command): void {
  const command = program
    .command('delete')
    .description('Delete objects and what they own.')
    .argument('[what...]', 'KIND[,KIND…] [NAME…] or KIND/NAME…');
  for (const add of [addFileOptions, addNamespaceOption, addSelectorOption]) add(command);
  const wait = new Option('--wait [choice]', 'wait until they are gone').choices(['true', 'false']);
  command
    .option('--all', 'every object of the kind in the namespace')
    .option('--grace-period <seconds>', 'how long a pod has to stop before it is killed', countOption)
    .option('--force', 'remove a pod, volume or snapshot without word from its node; be sure that it is gone')
    .option('--delete-data', "have each claim's volume wiped too, whatever its reclaim policy")
    .option('--ignore-not-found', 'say nothing about a name that does not exist')
    .addOption(wait.default('true').preset('true'));
  addTimeoutOption(command).action(remove);
  addExamples(command, 'berth delete -f shop.yaml', 'berth delete deploy/web svc/web', 'berth delete pods -l app=web');
}
