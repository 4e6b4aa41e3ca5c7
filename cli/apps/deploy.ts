import type { Command } from 'commander';
import { addExamples } from '../options/common.ts';
import { addAppOptions, fetchApp, followRelease, releaseArgument, withApp } from './app-session.ts';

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
    await followRelease(session, await start());
  });
}

function cancel(release: number | undefined, _options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const number = release ?? (await fetchApp(session)).status?.lastRelease;
    await session.apps.cancelRelease({ ...session.target, release: number });
    console.log(`Cancelled v${number}`);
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
}
