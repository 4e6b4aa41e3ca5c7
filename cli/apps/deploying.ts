import { randomBytes } from 'node:crypto';
import { text } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import { GithubLinkSchema } from '../../gen/berth/v1/app_pb.ts';
import { SecretSchema } from '../../gen/berth/v1/config_pb.ts';
import { appNames, githubKeys } from '../../libs/apps/names.ts';
import { ownedMetadata } from '../../libs/apps/releases.ts';
import { kinds } from '../../libs/resources/kinds.ts';
import { addExamples } from '../session.ts';
import { addAppOptions, editApp, fetchApp, follow, releaseArgument, withApp } from './app-session.ts';
import { findHttpSide } from './http-side.ts';

async function deploy(what: string | undefined, { image }: { image?: string }, command: Command): Promise<void> {
  if (image !== undefined && what !== undefined) command.error('error: give a folder, a release or --image, not two');
  await withApp(command, async (session) => {
    const { apps, target } = session;
    const start = async (): Promise<number> => {
      if (image !== undefined) return (await apps.deploy({ ...target, what: { case: 'image', value: image } })).release;
      if (what && /^v[1-9]\d{0,8}$/.test(what)) {
        return (await apps.deploy({ ...target, what: { case: 'release', value: releaseArgument(what) } })).release;
      }
      return (await import('./upload.ts')).upload(what ?? '.', (await apps.locateApp(target)).uploadUrl);
    };
    await follow(session, await start());
  });
}

function cancel(release: number | undefined, _options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const number = release ?? (await fetchApp(session)).status?.lastRelease;
    await session.apps.cancelRelease({ ...session.target, release: number });
    console.log(`Cancelled v${number}`);
  });
}

function link(repository: string, options: { tokenStdin?: boolean }, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const { client, apps, target } = session;
    const token = options.tokenStdin ? (await text(process.stdin)).trim() : undefined;
    const app = await editApp(session, ({ spec }) => {
      spec.github = create(GithubLinkSchema, { repository });
    });
    const name = appNames.github(target.app);
    const { data = {} } = (await client.get(kinds.Secret, name, target.namespace)) ?? {};
    const secret = Buffer.from(
      data[githubKeys.webhookSecret] ?? Buffer.from(randomBytes(32).toString('hex')),
    ).toString();
    const stringData = {
      [githubKeys.webhookSecret]: secret,
      ...(token !== undefined && { [githubKeys.token]: token }),
    };
    await client.apply([create(SecretSchema, { metadata: ownedMetadata(app, name), data, stringData })]);
    console.error(`Add a webhook for pushes in the settings of ${repository}:`);
    const { webhookUrl } = await apps.locateApp(target);
    console.log(`Payload URL: ${webhookUrl}\nSecret:      ${secret}`);
    if ((await findHttpSide(webhookUrl)).ca) {
      console.error("GitHub does not know the cluster's CA: turn off the hook's SSL verification, or use a proxy.");
    }
  });
}

function unlink(_options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const { client, target } = session;
    await editApp(session, ({ spec }) => {
      spec.github = undefined;
    });
    await client.delete(kinds.Secret, appNames.github(target.app), { namespace: target.namespace });
    console.log(`Unlinked ${target.app}`);
  });
}

export function addDeployCommands(app: Command): void {
  const deploying = app
    .command('deploy')
    .description('Release a folder or an image without git, or deploy a release that was only built.')
    .argument('[what]', 'a folder (default: this one), a gzipped tar, or a release such as v3')
    .option('--image <name>', 'run this ready image; it must listen on $PORT');
  const examples = [
    'berth app deploy ./site -a docs',
    'berth app deploy --image example.com/shop:2',
    'berth app deploy v7',
  ];
  addExamples(addAppOptions(deploying), ...examples).action(deploy);

  const cancelling = app.command('cancel').description('Stop a build or a rollout.');
  cancelling.argument('[release]', 'default: the newest', releaseArgument);
  addExamples(addAppOptions(cancelling), 'berth app cancel v7').action(cancel);

  const github = addExamples(
    app.command('github').description('Deploy from pushes to GitHub.'),
    'berth app github link acme/shop',
  );
  const linking = github
    .command('link')
    .description("Link a repository, and print its webhook's URL and secret.")
    .argument('<owner/name>')
    .option('--token-stdin', 'read a token that can clone a private repository');
  addExamples(addAppOptions(linking), 'gh auth token | berth app github link acme/shop --token-stdin').action(link);
  const unlinking = github.command('unlink').description('Forget the repository, its secret and its token.');
  addExamples(addAppOptions(unlinking), 'berth app github unlink').action(unlink);
}
