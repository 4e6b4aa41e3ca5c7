import type { Command } from 'commander';
import type { Container } from '../../gen/berth/v1/container_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { isFinal } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { isRollingWorkload, type RollingWorkload, rollingKinds } from '../../libs/model/workloads/workload.ts';
import { withClient } from '../connection/session.ts';
import { followUntil, idOf, withDeadline } from '../objects/follow.ts';
import { editObject, parseTargets, referenceOf, requireTargets } from '../objects/targets.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { durationOption } from '../options/values.ts';
import { listOwnedPods } from '../pods/choose.ts';
import { containerToResize, isSizeApplied, type ResizeOptions, resizeIn, sizesOption } from '../pods/sizes.ts';

const DEFAULT_TIMEOUT_MS = 60_000;

interface Options extends ResizeOptions {
  readonly namespace: string;
  readonly timeout?: number;
}

async function resizePod(client: BerthClient, pod: Pod, resize: ResizeOptions, timeoutMs: number): Promise<void> {
  const target = { ...idOf(pod), kind: kinds.Pod };
  await editObject(client, target, (latest) => void resizeIn(latest.spec, resize));
  const isApplied = (latest: Pod): boolean => isSizeApplied(latest, containerToResize(latest.spec, resize.container));
  const unconfirmed = await withDeadline(timeoutMs, (signal) =>
    followUntil(client, [target], { signal, settles: (_target, latest) => !latest || isApplied(latest as Pod) }),
  );
  if (unconfirmed.length > 0) {
    const wait = formatDuration(timeoutMs);
    const message = `${pod.spec?.nodeName} has not confirmed the new size of ${target.name} within ${wait}`;
    throw new BerthError('DeadlineExceeded', message);
  }
}

async function livePodsOf(client: BerthClient, workload: RollingWorkload): Promise<Pod[]> {
  return (await listOwnedPods(client, workload))
    .filter((pod) => !metaOf(pod).deletionTimestamp && !isFinal(pod.status))
    .sort((left, right) => Date.parse(metaOf(left).creationTimestamp) - Date.parse(metaOf(right).creationTimestamp));
}

/** Resizes the pods first and the template last, so that the controller finds them up to date and replaces none. */
async function resizeWorkload(
  client: BerthClient,
  workload: RollingWorkload,
  options: Options,
  timeoutMs: number,
): Promise<void> {
  const { name: container, resources }: Container = resizeIn(workload.spec?.template?.spec, options);
  await client.apply([{ ...workload, metadata: { ...metaOf(workload), resourceVersion: '' } }], { dryRun: true });
  // A request that the template leaves out defaults to its limit, whatever the pod had before.
  const resize = { container, limits: resources?.limits, requests: { ...resources?.limits, ...resources?.requests } };
  const pods = await livePodsOf(client, workload);
  for (const [index, pod] of pods.entries()) {
    try {
      await resizePod(client, pod, resize, timeoutMs);
    } catch (cause) {
      if (!(cause instanceof BerthError)) throw cause;
      if (cause.code === 'NotFound') continue;
      const state = `${index} of ${pods.length} pods were resized, and the template is unchanged`;
      throw new BerthError(cause.code, `${cause.message}\n${state}`, { cause });
    }
    console.error(`${referenceOf(pod)} resized`);
  }
  await editObject(
    client,
    idOf(workload),
    (latest) => void resizeIn((latest as RollingWorkload).spec?.template?.spec, options),
  );
}

async function resize(words: string[], options: Options, command: Command): Promise<void> {
  if (!options.requests && !options.limits) command.error('error: give --requests, --limits or both');
  const targets = parseTargets(words, command);
  for (const { kind, name } of targets) {
    if (kind !== kinds.Pod && !rollingKinds.includes(kind)) {
      command.error(`error: only pods, deployments, statefulsets and daemonsets are resized, not ${kind.collection}`);
    }
    if (!name) command.error('error: name what to resize');
  }
  const { timeout = DEFAULT_TIMEOUT_MS } = options;
  await withClient(async (client) => {
    for (const object of await requireTargets(client, targets, options)) {
      if (isRollingWorkload(object)) await resizeWorkload(client, object, options, timeout);
      else await resizePod(client, object as Pod, options, timeout);
      console.log(`${referenceOf(object)} resized`);
    }
  });
}

export function register(program: Command): void {
  const command = program
    .command('resize')
    .description("Change the CPU and memory of a pod, or of a workload's pods and template, without a restart.")
    .argument('<what...>', 'KIND NAME… or KIND/NAME…')
    .option('--requests <sizes>', 'such as cpu=500m,memory=1Gi', sizesOption)
    .option('--limits <sizes>', 'such as cpu=2,memory=2Gi', sizesOption)
    .option('-c, --container <name>', 'the container to resize, if there are several')
    .option('--timeout <duration>', "how long to wait for each pod's node to confirm (default: 1m)", durationOption)
    .action(resize);
  addExamples(addNamespaceOption(command), 'berth resize deploy/web --requests cpu=500m --limits memory=1Gi');
}
