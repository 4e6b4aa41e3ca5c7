import { randomBytes } from 'node:crypto';
import { text } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import type { Command } from 'commander';
import { GithubLinkSchema } from '../../gen/berth/v1/app_pb.ts';
import { SecretSchema } from '../../gen/berth/v1/config_pb.ts';
import { appNames, githubKeys } from '../../libs/model/apps/names.ts';
import { ownedMetadata } from '../../libs/model/apps/releases.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { findHttpEndpoint } from '../connection/http-endpoint.ts';
import { addExamples } from '../options/common.ts';
import { addAppOptions, editApp, withApp } from './app-session.ts';

function link(repository: string, options: { tokenStdin?: boolean }, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const { client, apps, target } = session;
    const token = options.tokenStdin ? (await text(process.stdin)).trim() : undefined;
    const app = await editApp(session, ({ spec }) => {
      spec.github = create(GithubLinkSchema, { repository });
    });
    const name = appNames.github(target.app);
    const { data = {} } = (await client.get(kinds.Secret, name, target.namespace)) ?? {};
    const stored = data[githubKeys.webhookSecret];
    const secret = stored ? Buffer.from(stored).toString() : randomBytes(32).toString('hex');
    const stringData = {
      [githubKeys.webhookSecret]: secret,
      ...(token !== undefined && { [githubKeys.token]: token }),
    };
    await client.apply([create(SecretSchema, { metadata: ownedMetadata(app, name), data, stringData })]);
    console.error(`Add a webhook for pushes in the settings of ${repository}:`);
    const { webhookUrl } = await apps.locateApp(target);
    console.log(`Payload URL: ${webhookUrl}\nSecret:      ${secret}`);
    if (webhookUrl.startsWith('https:') && (await findHttpEndpoint(webhookUrl)).ca) {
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

export function addGithubCommands(app: Command): void {
  const github = app.command('github').description('Deploy from pushes to GitHub.');
  addExamples(github, 'berth app github link acme/shop');
  const linking = github
    .command('link')
    .description("Link a repository, and print its webhook's URL and secret.")
    .argument('<owner/name>')
    .option('--token-stdin', 'read a token that can clone a private repository');
  addExamples(addAppOptions(linking), 'gh auth token | berth app github link acme/shop --token-stdin').action(link);
  const unlinking = github.command('unlink').description('Forget the repository, its secret and its token.');
  addExamples(addAppOptions(unlinking), 'berth app github unlink').action(unlink);
}
