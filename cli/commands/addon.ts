import { create } from '@bufbuild/protobuf';
import { Argument, type Command, InvalidArgumentError, Option } from 'commander';
import { type AddonLink, AddonLinkSchema, AddonSchema } from '../../gen/berth/v1/addon_pb.ts';
import { BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { ADDON_LABEL, addonNames, addonTypes } from '../../libs/model/apps/addon-types.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { waitForAddon } from '../addons/wait.ts';
import { withClient } from '../connection/session.ts';
import { editObject, fetchObject, type NamespacedName } from '../objects/targets.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { copiesOption, countOption, durationOption } from '../options/values.ts';

const TIMEOUT_DEFAULT_MS = 300_000;

interface Options {
  readonly namespace: string;
  readonly timeout: number;
}

interface LinkOptions extends Options {
  readonly app: string;
  readonly as?: string;
}

interface CreateOptions extends Options, Partial<Pick<LinkOptions, 'app' | 'as'>> {
  readonly runtime?: string;
  readonly plan?: string;
  readonly size?: string;
  readonly storagePlan?: string;
  readonly storageClass?: string;
  readonly copies?: number;
  readonly image?: { readonly image: string; readonly version?: string };
  readonly port?: number;
}

type DestroyOptions = Options & { force?: boolean; deleteData?: boolean };

function imageOption(text: string): CreateOptions['image'] {
  const [, image, version] = /^(.+?)(?::([^:/]+))?$/.exec(text) ?? [];
  if (image === undefined) throw new InvalidArgumentError('expected IMAGE or IMAGE:TAG');
  return { image, version };
}

function removeLinks(client: BerthClient, target: NamespacedName, isDropped: (link: AddonLink) => boolean) {
  return editObject(client, { kind: kinds.Addon, ...target }, ({ spec }) => {
    if (spec) spec.links = spec.links.filter((link) => !isDropped(link));
  });
}

async function link(client: BerthClient, name: string, { namespace, app, as, timeout }: LinkOptions): Promise<void> {
  const target = { namespace, name };
  await fetchObject(client, kinds.App, { namespace, name: app });
  const variable =
    as ?? addonTypes.get((await fetchObject(client, kinds.Addon, target)).spec?.type ?? '')?.variable ?? '';
  const isThis = (each: AddonLink): boolean => each.app === app && each.variable === variable;
  // A link to an app that is gone would keep the add-on from ever counting as linked.
  const apps = new Set((await client.list(kinds.App, { namespace })).map(({ metadata }) => metadata?.name));
  const { changed } = await editObject(client, { kind: kinds.Addon, ...target }, ({ spec }) => {
    if (spec) spec.links = spec.links.filter((each) => apps.has(each.app));
    if (!spec?.links.some(isThis)) spec?.links.push(create(AddonLinkSchema, { app, variable }));
  });
  await waitForAddon(client, target, 'Linked', timeout).catch(async (error) => {
    if (changed && hasCode(error, 'FailedPrecondition')) await removeLinks(client, target, isThis);
    throw error;
  });
  console.log(`${variable} of ${app} is set; if the app is deployed, a release follows`);
}

async function createAddon(client: BerthClient, type: string, name: string, options: CreateOptions): Promise<void> {
  const { namespace, app, runtime, plan, size, storagePlan, storageClass, copies, image, port, timeout } = options;
  if (await client.get(kinds.Addon, name, namespace)) {
    throw new BerthError('AlreadyExists', `there is already an add-on ${name}; give the new one another name`);
  }
  if (app) await fetchObject(client, kinds.App, { namespace, name: app });
  const kept = await client.get(kinds.PersistentVolumeClaim, addonNames.claim(name), namespace);
  const storage =
    (size ?? storagePlan ?? storageClass ?? copies)
      ? { size, plan: storagePlan, storageClassName: storageClass, copies }
      : undefined;
  await client.apply([
    create(AddonSchema, { metadata: { namespace, name }, spec: { type, runtime, plan, storage, port, ...image } }),
  ]);
  if (kept) console.error(`It takes over the volume ${addonNames.claim(name)}, with the data that is on it.`);
  await waitForAddon(client, { namespace, name }, 'Ready', timeout);
  console.log(`addon/${name} is ready`);
  if (app) await link(client, name, { ...options, app });
}

async function destroy(client: BerthClient, name: string, options: DestroyOptions): Promise<void> {
  const { namespace, force, deleteData } = options;
  const claim = addonNames.claim(name);
  // The claim may be left from an earlier add-on of this name. The label tells it from a StatefulSet's claim.
  const stored = await client.get(kinds.PersistentVolumeClaim, claim, namespace);
  let hasData = stored?.metadata?.labels[ADDON_LABEL] === name;
  if (!(deleteData && hasData) || (await client.get(kinds.Addon, name, namespace))) {
    const { spec } = await fetchObject(client, kinds.Addon, { namespace, name });
    hasData ||= spec?.storage !== undefined;
    if (force) await removeLinks(client, { namespace, name }, () => true);
    await client.delete(kinds.Addon, name, { namespace });
    console.log(`addon/${name} deleted`);
  }
  if (hasData && !deleteData) {
    console.error(`Its data is kept in the claim ${claim}, which an add-on of the same name takes over.`);
    return;
  }
  if (hasData) {
    const { deleted } = await client.delete(kinds.PersistentVolumeClaim, claim, { namespace, deleteData });
    if (deleted.length > 0) console.log(`persistentvolumeclaim/${claim} deleted, with its data`);
  }
  await client.delete(kinds.Secret, addonNames.secret(name), { namespace });
}

export function register(program: Command): void {
  const addon = program
    .command('addon')
    .description('Run databases and caches for apps. "berth get addons" lists them.');
  addExamples(addon, 'berth addon create postgres db -a hello', 'berth addon export db db.sql');
  const define = (name: string, description: string, ...examples: string[]): Command =>
    addExamples(
      addNamespaceOption(addon.command(name).description(description)),
      ...examples.map((each) => `berth addon ${name} ${each}`),
    );
  const timeout = (): Option =>
    new Option('--timeout <duration>', 'how long to wait, or 0 for no limit')
      .argParser(durationOption)
      .default(TIMEOUT_DEFAULT_MS, '5m');
  const as = (): Option => new Option('--as <variable>', "the app's variable, in place of the type's usual one");
  const runtime = new Option('--runtime <runtime>', 'default: a container, if a node has an engine');

  define('create', 'Start an add-on, and wait until it answers.', 'postgres db -a hello --size 10Gi', 'redis')
    .addArgument(new Argument('<type>').choices([...addonTypes.keys()]))
    .argument('[name]', 'default: the type')
    .option('-a, --app <name>', 'link it to this app')
    .addOption(as())
    .addOption(runtime.choices(['container', 'process']))
    .option('--image <image:tag>', "in place of the type's usual one", imageOption)
    .option('--port <port>', "in place of the type's usual one", countOption)
    .option('--plan <name>', "in place of the namespace's")
    .addOption(new Option('--size <quantity>', 'of its volume; default 1Gi').conflicts('storagePlan'))
    .option('--storage-plan <name>', 'a Storage plan that gives the size')
    .option('--storage-class <name>', 'in place of the default class')
    .option('--copies <n>', 'how many nodes hold its volume', copiesOption)
    .addOption(timeout())
    .action((type: string, name: string | undefined, options: CreateOptions, command: Command) => {
      if (options.as && !options.app) command.error('error: --as needs --app');
      return withClient((client) => createAddon(client, type, name ?? type, options));
    });

  define('link', "Put an add-on's URL in an app's config.", 'db -a hello', 'reports -a hello --as REPORTS_URL')
    .argument('<name>')
    .requiredOption('-a, --app <name>', 'the app')
    .addOption(as())
    .addOption(timeout())
    .action((name: string, options: LinkOptions) => withClient((client) => link(client, name, options)));

  define('unlink', "Take an add-on's URL out of an app's config.", 'db -a hello')
    .argument('<name>')
    .requiredOption('-a, --app <name>', 'the app')
    .action(async (name: string, { namespace, app }: LinkOptions) => {
      const { changed } = await withClient((client) =>
        removeLinks(client, { namespace, name }, (each) => each.app === app),
      );
      if (!changed) throw new BerthError('NotFound', `add-on ${name} is not linked to ${app}`);
      console.log(`addon/${name} is unlinked from ${app}`);
    });

  define('export', "Save an add-on's data: SQL, or a Redis snapshot.", 'db db.sql', 'db - | gzip > db.sql.gz')
    .argument('<name>')
    .argument('<file>', '- is standard output')
    .action(async (name: string, path: string, { namespace }: Options) => {
      const { exportData } = await import('../addons/export-import.ts');
      await withClient((client) => exportData(client, { namespace, name }, path));
      if (path !== '-') console.log(`addon/${name} exported to ${path}`);
    });

  define('import', "Load an export, in place of the add-on's own tables or keys.", 'db db.sql')
    .argument('<name>')
    .argument('<file>')
    .addOption(timeout())
    .action(async (name: string, path: string, options: Options) => {
      const { importData } = await import('../addons/export-import.ts');
      await withClient((client) => importData(client, { namespace: options.namespace, name }, path, options.timeout));
      console.log(`addon/${name} imported ${path}`);
    });

  define('destroy', 'Stop and remove an add-on. Its data is kept unless you say otherwise.', 'db --delete-data')
    .argument('<name>')
    .option('--force', 'unlink it from its apps first')
    .option('--delete-data', 'also wipe its volume, and delete its password')
    .action((name: string, options) => withClient((client) => destroy(client, name, options)));
}
