import type { Command } from 'commander';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import type { Deployment } from '../../gen/berth/v1/workload_pb.ts';
import { BerthError, messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import { shellQuote } from '../../libs/basics/text/shell-quote.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import {
  APP_LABEL,
  APP_RESTARTED_ANNOTATION,
  appNames,
  PROCESS_LABEL,
  RELEASE_LABEL,
  RELEASE_STEP,
} from '../../libs/model/apps/names.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { controllerOf, findCondition, metaOf, timestamp } from '../../libs/model/resources/metadata.ts';
import { follow } from '../objects/follow.ts';
import { addExamples } from '../options/common.ts';
import { countOption } from '../options/values.ts';
import { asLines, write } from '../output/write.ts';
import { interact, stdioFor } from '../pods/interact.ts';
import { type AppSession, addAppOptions, editApp, fetchApp, fetchCurrentRelease, withApp } from './app-session.ts';

const filterFor = ({ target }: AppSession) => ({
  namespace: target.namespace,
  labelSelector: `${APP_LABEL}=${target.app}`,
});

/** The process types of the current release. Undefined before the first deploy. */
async function processTypes(session: AppSession): Promise<string[] | undefined> {
  const release = await fetchCurrentRelease(session, await fetchApp(session));
  return release && Object.keys(release.status?.build?.processes ?? {}).filter((type) => type !== RELEASE_STEP);
}

function checkProcessType(type: string, types: readonly string[]): void {
  if (types.includes(type)) return;
  throw new BerthError('NotFound', `there is no process type ${printable(type)}; the types are ${types.join(', ')}`);
}

/** Waits until each Deployment has the change, according to `hasChange`, and all its pods are ready. */
async function waitForPods(
  session: AppSession,
  types: string[],
  hasChange: (each: Deployment, type: string) => boolean,
) {
  const { client, target } = session;
  const waiting = new Map(types.map((type) => [appNames.deployment(target.app, type), type]));
  for await (const changes of follow(client, kinds.Deployment, filterFor(session))) {
    for (const { object, removed } of changes) {
      const { name, generation } = metaOf(object);
      const type = waiting.get(name);
      if (removed) waiting.delete(name);
      if (!type || !hasChange(object, type) || object.status?.observedGeneration !== generation) continue;
      const progress = findCondition(object.status.conditions, 'Progressing');
      if (progress?.status === 'False') refuse(`${type}: ${progress.message}`);
      const { currentRevision, updateRevision, availableReplicas } = object.status;
      if (currentRevision === updateRevision && availableReplicas >= (object.spec?.replicas ?? 0)) waiting.delete(name);
    }
    if (waiting.size === 0) return;
  }
}

async function scale(words: string[], _options: object, command: Command): Promise<void> {
  const counts = new Map<string, number>();
  for (const word of words) {
    const [, type, count] = /^([^=]+)=(\d{1,9})$/.exec(word) ?? [];
    if (type === undefined) command.error(`error: expected TYPE=COUNT, such as web=2, got ${printable(word)}`);
    counts.set(type, Number(count));
  }
  await withApp(command, async (session) => {
    const types = await processTypes(session);
    if (types) for (const type of counts.keys()) checkProcessType(type, types);
    const { namespace, app } = session.target;
    const autoscalers = await session.client.list(kinds.HorizontalPodAutoscaler, { namespace }).catch(() => []);
    const scaled = new Set(autoscalers.map(({ spec }) => spec?.scaleTargetRef?.name));
    const automatic = [...counts.keys()].find((type) => scaled.has(appNames.deployment(app, type)));
    if (automatic) refuse(`an autoscaler decides how many pods ${automatic} has`);
    await editApp(session, ({ spec }) => {
      spec.scale = { ...spec.scale, ...Object.fromEntries(counts) };
    });
    if (types) await waitForPods(session, [...counts.keys()], ({ spec }, type) => spec?.replicas === counts.get(type));
    console.log(`Scaled ${app}: ${words.join(' ')}`);
  });
}

function restart(_options: object, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const types = await processTypes(session);
    if (!types) refuse(`${session.target.app} has not been deployed yet`);
    const now = timestamp();
    await editApp(session, (app) => {
      metaOf(app).annotations[APP_RESTARTED_ANNOTATION] = now;
    });
    const restartedAt = ({ spec }: Deployment) => spec?.template?.metadata?.annotations[APP_RESTARTED_ANNOTATION] ?? '';
    await waitForPods(session, types, (deployment) => restartedAt(deployment) >= now);
    console.log(`Restarted ${session.target.app}`);
  });
}

async function run(words: string[], _options: object, command: Command): Promise<void> {
  const line = words.length === 1 ? (words[0] ?? '') : words.map(shellQuote).join(' ');
  process.exitCode = await withApp(command, async ({ client, apps, target }) => {
    for await (const { pod, launcher } of apps.startOneOff(target)) {
      const streams = stdioFor({ stdin: true, tty: Boolean(process.stdin.isTTY && process.stdout.isTTY) });
      const start = { namespace: target.namespace, name: pod, command: [...launcher, line], ...streams };
      return await interact<typeof start>(client.pods.exec, start);
    }
    throw new BerthError('Unavailable', 'the pod for the command did not start');
  });
}

interface LogOptions {
  readonly follow?: boolean;
  readonly tail: number;
  readonly process?: string;
}

function logs(options: LogOptions, command: Command): Promise<void> {
  return withApp(command, async (session) => {
    const { client, target } = session;
    const types = (await processTypes(session)) ?? [];
    if (options.process) checkProcessType(options.process, types);
    const seen = new Set<string>();

    async function print(pod: Pod, tailLines: number | undefined): Promise<void> {
      const { name, labels } = metaOf(pod);
      const prefix = printable(`${labels[PROCESS_LABEL]}.${name.split('-').at(-1)} v${labels[RELEASE_LABEL]} | `);
      const pieces = client.logs(name, { namespace: target.namespace, follow: options.follow, tailLines });
      try {
        for await (const data of asLines(pieces, prefix)) await write(process.stdout, data);
      } catch (error) {
        console.error(`warning: ${prefix}${messageOf(error)}`);
      }
    }

    let caughtUp = false;
    for await (const changes of follow(client, kinds.Pod, filterFor(session))) {
      for (const { object: pod, removed } of changes) {
        const { uid, labels } = metaOf(pod);
        const [main] = pod.status?.containerStatuses ?? [];
        const run = `${uid} ${main?.restartCount}`;
        const wanted =
          controllerOf(metaOf(pod))?.kind === kinds.Deployment.name &&
          (!options.process || labels[PROCESS_LABEL] === options.process);
        const hasRun = main?.state?.running || main?.state?.terminated || main?.lastState?.terminated;
        if (removed || !wanted || !hasRun || seen.has(run)) continue;
        seen.add(run);
        const printed = print(pod, caughtUp ? undefined : options.tail);
        if (!options.follow) await printed;
      }
      caughtUp = true;
      if (!options.follow) break;
    }
    if (seen.size === 0) console.error(`${target.app} has no process running`);
  });
}

export function addProcessCommands(app: Command): void {
  const scaling = app.command('scale').description('Set how many pods run each process type, and wait for them.');
  addExamples(addAppOptions(scaling.argument('<type=count...>')), 'berth app scale web=4 worker=1').action(scale);
  const restarting = app.command('restart').description('Replace every pod, without dropping a request.');
  addExamples(addAppOptions(restarting), 'berth app restart -a shop').action(restart);
  const running = app
    .command('run')
    .description("Run a command in a new pod with the app's code and config, and exit with its code.")
    .argument('<command...>', 'one argument is read by a shell; several are passed as they are')
    .passThroughOptions();
  addExamples(addAppOptions(running), 'berth app run -a shop -- npm run seed', 'berth app run bash').action(run);
  const tailing = app
    .command('logs')
    .description("Print the output of an app's processes. A build's is printed by berth releases.")
    .option('-f, --follow', 'go on, through restarts and new releases')
    .option('-p, --process <type>', 'only this process type')
    .option('--tail <lines>', "how many of each pod's last lines", countOption, 100);
  addExamples(addAppOptions(tailing), 'berth app logs -f -p worker').action(logs);
}
