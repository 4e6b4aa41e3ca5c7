import { type Command, InvalidArgumentError } from 'commander';
import type { App, Release } from '../../gen/berth/v1/app_pb.ts';
import { AppService } from '../../gen/berth/v1/app_service_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { APP_LABEL, appNames } from '../../libs/model/apps/names.ts';
import { numberOf, phaseOf } from '../../libs/model/apps/releases.ts';
import { HEALTHY } from '../../libs/model/health/health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { isOwnedBy } from '../../libs/model/resources/metadata.ts';
import { type Client, createClient } from '../../libs/transport/rpc/client.ts';
import { withClient } from '../connection/session.ts';
import { follow } from '../objects/follow.ts';
import { editObject } from '../objects/targets.ts';
import { addNamespaceOption } from '../options/common.ts';
import { shortOption } from '../options/values.ts';
import { write } from '../output/write.ts';
import { appOfUrl, DEFAULT_REMOTE, urlOfRemote } from './git-remote.ts';

interface AppTarget {
  readonly namespace: string;
  readonly app: string;
}

/** A connection, and the app that a command is about. */
export interface AppSession {
  readonly client: BerthClient;
  readonly apps: Client<typeof AppService>;
  readonly target: AppTarget;
}

export function addAppOptions(command: Command): Command {
  const description = `the app (default: the one that the git remote "${DEFAULT_REMOTE}" names)`;
  return addNamespaceOption(command.option('-a, --app <name>', description, shortOption));
}

async function targetOf(command: Command): Promise<AppTarget> {
  const { app, namespace } = command.opts<{ app?: string; namespace: string }>();
  if (app) return { app, namespace };
  const remote = appOfUrl(await urlOfRemote(DEFAULT_REMOTE));
  if (remote === undefined) return command.error(`error: name the app with -a; no git remote "${DEFAULT_REMOTE}" does`);
  return command.getOptionValueSource('namespace') === 'default' ? remote : { ...remote, namespace };
}

export function withAppNamed<Result>(
  target: AppTarget,
  work: (session: AppSession) => Promise<Result>,
): Promise<Result> {
  return withClient((client) => work({ client, target, apps: createClient(AppService, client.channel) }));
}

export async function withApp<Result>(
  command: Command,
  work: (session: AppSession) => Promise<Result>,
): Promise<Result> {
  return withAppNamed(await targetOf(command), work);
}

const missing = ({ app, namespace }: AppTarget): BerthError =>
  new BerthError('NotFound', `there is no app ${printable(app)} in namespace ${printable(namespace)}`);

export async function fetchApp({ client, target }: AppSession): Promise<App> {
  const app = await client.get(kinds.App, target.app, target.namespace);
  if (app === undefined) throw missing(target);
  return app;
}

export async function waitForApp({ client, target }: AppSession, isDone: (app: App) => boolean): Promise<App> {
  let app: App | undefined;
  for await (const changes of follow(client, kinds.App, { namespace: target.namespace, name: target.app })) {
    for (const { object, removed } of changes) app = removed ? undefined : object;
    if (app === undefined) break;
    if (isDone(app)) return app;
  }
  throw missing(target);
}

/** Resolves to the app once the controller has observed this generation. */
export function waitUntilObserved(session: AppSession, generation = 1): Promise<App> {
  return waitForApp(session, ({ status }) => (status?.observedGeneration ?? 0) >= generation);
}

export async function editApp(
  session: AppSession,
  edit: (app: App & { spec: NonNullable<App['spec']> }) => void,
): Promise<App> {
  const { client, target } = session;
  const name = { kind: kinds.App, namespace: target.namespace, name: target.app };
  const { generation } = await editObject(client, name, (app) => {
    if (app.spec) edit({ ...app, spec: app.spec });
  });
  return waitUntilObserved(session, generation);
}

export function warnOfConditions({ status }: App): void {
  for (const { type, message } of status?.conditions ?? []) {
    if (message && type !== HEALTHY) console.error(`warning: ${printable(message)}`);
  }
}

/** Newest first. */
export async function fetchReleases(session: AppSession): Promise<Release[]> {
  const { namespace, app: name } = session.target;
  const app = await fetchApp(session);
  const labelled = await session.client.list(kinds.Release, { namespace, labelSelector: `${APP_LABEL}=${name}` });
  return labelled.filter((release) => isOwnedBy(release, app)).sort((a, b) => numberOf(b) - numberOf(a));
}

/** The release that is serving. Undefined before the first deploy. */
export async function fetchCurrentRelease({ client, target }: AppSession, app: App): Promise<Release | undefined> {
  const number = app.status?.currentRelease;
  return number ? client.get(kinds.Release, appNames.release(target.app, number), target.namespace) : undefined;
}

/** Reads "v12" or "12". */
export function releaseArgument(text: string): number {
  if (!/^v?[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('expected a release, such as v3');
  return Number(text.replace('v', ''));
}

/** Prints a release's progress until it settles, and throws if it failed or was cancelled. */
export async function followRelease(
  { apps, target }: AppSession,
  release: number,
  output = process.stderr as NodeJS.WriteStream,
): Promise<void> {
  for await (const { event } of apps.followRelease({ ...target, release })) {
    if (event.case === 'output') await write(output, event.value);
    else if (event.case === 'settled' && ['Failed', 'Cancelled'].includes(phaseOf(event.value))) {
      refuse(printable(event.value.status?.message ?? ''));
    }
  }
}
