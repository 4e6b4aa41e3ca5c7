import { create } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import { AppSchema, type AppSpec, AppSpecSchema, AppStorageSchema } from '../../gen/berth/v1/app_pb.ts';
import { BerthError, hasCode, refuse } from '../../libs/basics/errors/berth-error.ts';
import { appNames } from '../../libs/model/apps/names.ts';
import { appHealth } from '../../libs/model/health/platform-health.ts';
import { formatLabels } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { copiesOption, durationOption, repeatedOption } from '../options/values.ts';
import { formatTable } from '../output/table.ts';
import {
  addAppOptions,
  editApp,
  fetchApp,
  fetchCurrentRelease,
  waitUntilObserved,
  warnOfConditions,
  withApp,
  withAppNamed,
} from './app-session.ts';
import { appOfUrl, DEFAULT_REMOTE, pathInRepository, refspecFor, setRemote, urlOfRemote } from './git-remote.ts';

interface SpecOptions extends Partial<Pick<AppSpec, 'plan' | 'branch' | 'sourcePath' | 'healthPath' | 'autoDeploy'>> {
  readonly buildpack?: string[];
  readonly readyTimeout?: number;
  readonly expireAfter?: number;
  readonly storage?: string;
  readonly mountPath?: string;
  readonly copies?: number;
}

interface Options extends SpecOptions {
  readonly namespace: string;
  readonly remote: string;
}

function addSpecOptions(command: Command): Command {
  return command
    .option('--plan <name>', 'the Plan that sizes its pods')
    .option('--branch <name>', 'the branch that deploys (default: main or master)')
    .option('--source-path <folder>', 'the folder of the repository that holds the app')
    .option('--buildpack <url>', 'a Heroku-style buildpack; repeat for several, or give "" for none', repeatedOption)
    .option('--health-path <path>', 'web is ready when a GET of this succeeds, not when its port opens')
    .option(
      '--ready-timeout <duration>',
      'revert a rollout that makes no progress for this long (default: 60s)',
      durationOption,
    )
    .option('--expire-after <duration>', 'do not deploy an older release unasked (default: 20m)', durationOption)
    .option('--auto-deploy', 'deploy each build that succeeds (the default)')
    .option('--no-auto-deploy', 'leave builds for "berth app deploy vN"')
    .option('--storage <size|plan>', 'give web a volume of this size, or of this storage Plan; or grow it')
    .option('--mount-path <path>', 'where the volume is (default: /data)')
    .option('--copies <n>', 'how many nodes hold the volume', copiesOption);
}

function applySpecOptions(spec: AppSpec, options: SpecOptions): void {
  const { buildpack, readyTimeout, expireAfter, storage, mountPath, copies } = options;
  for (const name of ['plan', 'branch', 'sourcePath', 'healthPath'] as const) spec[name] = options[name] ?? spec[name];
  spec.autoDeploy = options.autoDeploy ?? spec.autoDeploy;
  if (buildpack) spec.buildpacks = buildpack.filter(Boolean);
  if (readyTimeout !== undefined) spec.readyTimeoutSeconds = Math.ceil(readyTimeout / 1000);
  if (expireAfter !== undefined) spec.expireAfterMinutes = Math.ceil(expireAfter / 60_000);
  if (storage === undefined && mountPath === undefined && copies === undefined) return;
  spec.storage ??= create(AppStorageSchema);
  if (storage !== undefined) spec.storage[/^[\d.]+([kKMGTP]i?)?$/.test(storage) ? 'size' : 'plan'] = storage;
  spec.storage.mountPath = mountPath ?? spec.storage.mountPath;
  spec.storage.copies = copies ?? spec.storage.copies;
}

async function createApp(name: string, options: Options): Promise<void> {
  const { namespace, remote } = options;
  const here = await pathInRepository();
  const spec = create(AppSpecSchema, { sourcePath: here });
  applySpecOptions(spec, options);
  await withAppNamed({ namespace, app: name }, async (session) => {
    const { client, apps, target } = session;
    const exists = new BerthError('AlreadyExists', `${name} exists; "berth app remote -a ${name}" sets its git remote`);
    if (await client.get(kinds.App, name, namespace)) throw exists;
    // No stored object has version 0, so one that was made meanwhile is not overwritten.
    await client
      .apply([create(AppSchema, { metadata: { name, namespace, resourceVersion: '0' }, spec })])
      .catch((error) => {
        throw hasCode(error, 'Aborted') ? exists : error;
      });
    warnOfConditions(await waitUntilObserved(session));
    const { urls, gitUrl } = await apps.locateApp(target);
    console.log(`Created ${name}${urls[0] ? `: ${urls[0]}` : ''}`);
    if (here === undefined) {
      return console.error(`This folder is not in a git repository. Deploy it with: berth app deploy -a ${name}`);
    }
    const taken = await urlOfRemote(remote);
    const other = appOfUrl(taken);
    if (taken !== undefined && (other?.app !== name || other.namespace !== namespace)) {
      return console.error(
        `The git remote ${remote} is in use. Add another with: berth app remote -a ${name} --remote NAME`,
      );
    }
    await setRemote(remote, gitUrl);
    if (spec.sourcePath) console.error(`It is built from ${spec.sourcePath}/ of this repository.`);
    console.error(`Deploy it with: git push ${remote} ${await refspecFor(spec.branch)}`);
  });
}

function info(_options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const { client, apps, target } = session;
    const [app, { urls, gitUrl }] = await Promise.all([fetchApp(session), apps.locateApp(target)]);
    const number = app.status?.currentRelease;
    const release = await fetchCurrentRelease(session, app);
    const processes = await Promise.all(
      Object.entries(release?.status?.build?.processes ?? {}).map(async ([type, line]) => {
        const { spec, status } =
          (await client.get(kinds.Deployment, appNames.deployment(target.app, type), target.namespace)) ?? {};
        const ready = spec ? `${status?.readyReplicas ?? 0}/${spec.replicas} ready: ` : '';
        return [`${type}:`, ready + (line || "the image's command")];
      }),
    );
    const plan = app.status?.allocation;
    const { word, why } = appHealth(app);
    const serving = release && `v${number} (${release.status?.build?.language}): ${release.spec?.description}`;
    const rows = [
      ['Status:', why ? `${word}: ${why}` : word],
      ...urls.map((url) => ['URL:', url]),
      ['Git:', gitUrl],
      ['Release:', serving || 'none yet'],
      ...(plan?.plan ? [['Plan:', `${plan.plan} (${formatLabels(plan.resources?.limits)})`]] : []),
      ...processes,
    ];
    process.stdout.write(formatTable(undefined, rows));
    warnOfConditions(app);
  });
}

function deleteApp(name: string, { namespace }: Options): Promise<void> {
  return withAppNamed({ namespace, app: name }, async (session) => {
    const { spec } = await fetchApp(session);
    await session.client.delete(kinds.App, name, { namespace });
    console.log(`Deleted ${name}, with its releases and config`);
    const wipe = `berth delete pvc ${appNames.claim(name)} -n ${namespace} --delete-data`;
    if (spec?.storage) console.error(`Its volume is kept. To delete it: ${wipe}`);
  });
}

function pointRemote({ remote }: Options, command: Command): Promise<void> {
  return withApp(command, async ({ apps, target }) => {
    if ((await pathInRepository()) === undefined) refuse('this folder is not in a git repository');
    const { gitUrl } = await apps.locateApp(target);
    console.log(`The git remote ${remote} is ${await setRemote(remote, gitUrl)}`);
  });
}

async function set(options: Options & { app?: string }, command: Command): Promise<void> {
  const { app: _app, namespace: _namespace, ...given } = options;
  if (Object.keys(given).length === 0) command.error('error: give a setting to change');
  await withApp(command, async (session) => {
    warnOfConditions(await editApp(session, ({ spec }) => applySpecOptions(spec, options)));
    console.log(`Updated ${session.target.app}`);
  });
}

export function addLifecycleCommands(app: Command): void {
  const withRemote = (command: Command): Command =>
    command.option('--remote <name>', "the git remote's name", DEFAULT_REMOTE);
  const creating = app.command('create').description('Make an app, and a git remote for it here.').argument('<name>');
  addExamples(
    withRemote(addSpecOptions(addNamespaceOption(creating))),
    'berth app create hello && git push berth main',
  ).action(createApp);
  const showing = app.command('info').description("Show an app's URLs, release and processes.");
  addExamples(addAppOptions(showing), 'berth app info -a hello').action(info);
  const setting = app.command('set').description("Change an app's settings. Its variables are set with berth config.");
  addExamples(addSpecOptions(addAppOptions(setting)), 'berth app set --health-path /healthz').action(set);
  const pointing = app.command('remote').description('Set the git remote and its credential in this repository.');
  addExamples(withRemote(addAppOptions(pointing)), 'berth app remote -a hello').action(pointRemote);
  const deleting = app
    .command('delete')
    .description('Delete an app. Its volume and add-ons are kept.')
    .argument('<name>');
  addExamples(addNamespaceOption(deleting), 'berth app delete hello').action(deleteApp);
}
