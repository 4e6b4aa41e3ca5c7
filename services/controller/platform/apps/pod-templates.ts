// The Deployments and Jobs of an app. Their pod templates are hashed, so any change to one rolls every app.

import { create, type MessageInitShape } from '@bufbuild/protobuf';
import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import type { ContainerSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { type PodTemplateSpec, PodTemplateSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { type Deployment, DeploymentSchema, type Job, JobSchema } from '../../../../gen/berth/v1/workload_pb.ts';
import { BUILD_SPEC_VARIABLE, type BuildSpec, CONFIG_PREFIX } from '../../../../libs/model/apps/build-spec.ts';
import {
  APP_LABEL,
  APP_RESTARTED_ANNOTATION,
  appNames,
  appPath,
  PROCESS_LABEL,
  RELEASE_LABEL,
  WEB,
} from '../../../../libs/model/apps/names.ts';
import { numberOf, ownedMetadata } from '../../../../libs/model/apps/releases.ts';
import { metaOf, own } from '../../../../libs/model/resources/metadata.ts';
import { fetchCommand, launchers, literal } from './pod-scripts.ts';

const WEB_PORT = 5000;
/** A process without a port has no probe, so staying up this long is its only sign of health. */
const WORKER_MIN_READY_SECONDS = 1;

type ContainerInit = Omit<MessageInitShape<typeof ContainerSchema>, '$typeName'>;

interface AppPod {
  readonly app: App;
  readonly release: Release;
  readonly process: string;
  readonly container: ContainerInit;
  /**
   * An archive to unpack into `folder`, where the container then starts. An init container fetches it, so that an app's
   * processes never have the token.
   */
  readonly fetch?: {
    readonly folder: string;
    readonly path: string;
    readonly digest?: string;
    readonly secret: string;
  };
  readonly node?: string;
  readonly claim?: { readonly name: string; readonly mountPath: string };
}

/** Every pod of an app is made here: processes, builds, release steps and one-off commands. */
function podTemplate({ app, release, process, container, fetch, node, claim }: AppPod): PodTemplateSpec {
  const resources = app.status?.allocation?.resources;
  // Host processes share their pod's folder. A container needs a volume to see what was fetched.
  const shared = fetch && container.image ? [{ name: fetch.folder, mountPath: `/${fetch.folder}` }] : [];
  const data = claim ? [{ name: 'data', mountPath: claim.mountPath }] : [];
  const labels = {
    [APP_LABEL]: metaOf(app).name,
    [PROCESS_LABEL]: process,
    [RELEASE_LABEL]: String(numberOf(release)),
  };
  const fetcher = fetch && {
    name: 'fetch',
    command: fetchCommand(fetch.folder, fetch.path, fetch.digest).map(literal),
    envFrom: [{ secretRef: { name: fetch.secret } }],
    volumeMounts: shared,
    resources,
  };
  const workingDir = shared[0]?.mountPath ?? fetch?.folder;
  return create(PodTemplateSpecSchema, {
    metadata: { labels },
    spec: {
      initContainers: fetcher ? [fetcher] : [],
      containers: [{ ...container, name: 'main', workingDir, resources, volumeMounts: [...shared, ...data] }],
      volumes: [
        ...shared.map(({ name }) => ({ name, emptyDir: {} })),
        ...data.map(({ name }) => ({ name, persistentVolumeClaim: { claimName: claim?.name } })),
      ],
      constraints: node
        ? [{ attribute: 'hostname', op: 'CLUSTER', value: { kind: { case: 'stringValue', value: node } } }]
        : [],
    },
  });
}

export function launcherOf(release: Release): string[] {
  return release.status?.build?.slug ? launchers.slug : launchers.image;
}

/** A pod that runs a shell command with the release's build and config. An empty command runs the image's own. */
function commandPod(app: App, release: Release, process: string, command: string): AppPod {
  const { namespace, name } = metaOf(app);
  const { slug, image, runnerImage, node } = release.status?.build ?? {};
  const variables = {
    BERTH_APP: name,
    BERTH_RELEASE: `v${numberOf(release)}`,
    BERTH_PROCESS: process,
    BERTH_COMMIT: release.spec?.source?.commit ?? '',
    // A host process is given a free port by its node.
    ...((image || runnerImage) && { PORT: String(WEB_PORT) }),
  };
  const container = {
    image: image || runnerImage,
    command: command === '' ? [] : [...launcherOf(release), command].map(literal),
    envFrom: [{ secretRef: { name: metaOf(release).name } }],
    env: Object.entries(variables).map(([variable, value]) => ({ name: variable, value })),
  };
  const path = `${appPath(namespace, name)}/slugs/${slug}`;
  const fetch = slug ? { folder: 'app', path, digest: slug, secret: appNames.slugToken(name) } : undefined;
  return { app, release, process, container, fetch, node };
}

function asWebPod(pod: AppPod): AppPod {
  const { healthPath: path, storage } = pod.app.spec ?? {};
  const check = path ? { httpGet: { path, port: 'http' } } : { tcpSocket: { port: 'http' } };
  const ports = [{ name: 'http', containerPort: WEB_PORT }];
  return {
    ...pod,
    container: { ...pod.container, ports, readinessProbe: { ...check, periodSeconds: 5, timeoutSeconds: 3 } },
    claim: storage && { name: appNames.claim(metaOf(pod.app).name), mountPath: storage.mountPath },
  };
}

export function deploymentFor(app: App, release: Release, process: string): Deployment {
  const { name, annotations } = metaOf(app);
  const basic = commandPod(app, release, process, own(release.status?.build?.processes ?? {}, process) ?? '');
  const pod = process === WEB ? asWebPod(basic) : basic;
  const template = podTemplate(pod);
  const restartedAt = own(annotations, APP_RESTARTED_ANNOTATION);
  if (restartedAt) metaOf(template).annotations[APP_RESTARTED_ANNOTATION] = restartedAt;
  const rolling = { type: 'RollingUpdate', rollingUpdate: { maxUnavailable: '0', maxSurge: '100%' } };
  return create(DeploymentSchema, {
    metadata: ownedMetadata(app, appNames.deployment(name, process)),
    spec: {
      replicas: own(app.spec?.scale ?? {}, process) ?? (process === WEB ? 1 : 0),
      selector: { matchLabels: { [APP_LABEL]: name, [PROCESS_LABEL]: process } },
      template,
      // No automatic revert, since the deploy controller reverts all of an app's processes together.
      strategy: { ...(pod.claim ? { type: 'Recreate' } : rolling), autoRevert: false },
      minReadySeconds: process === WEB ? 0 : WORKER_MIN_READY_SECONDS,
      progressDeadlineSeconds: app.spec?.readyTimeoutSeconds,
      revisionHistoryLimit: 2,
    },
  });
}

interface JobOptions {
  readonly name: string;
  readonly deadlineMs: number;
}

type CommandJobOptions = JobOptions & { readonly process: string; readonly command: string };

function jobOf(pod: AppPod, { name, deadlineMs }: JobOptions): Job {
  const template = podTemplate(pod);
  if (template.spec) template.spec.restartPolicy = 'Never';
  return create(JobSchema, {
    metadata: ownedMetadata(pod.release, name),
    spec: { template, backoffLimit: 0, activeDeadlineSeconds: Math.ceil(deadlineMs / 1000) },
  });
}

export function commandJob(app: App, release: Release, options: CommandJobOptions): Job {
  return jobOf(commandPod(app, release, options.process, options.command), options);
}

interface BuildJobOptions extends JobOptions {
  readonly spec: BuildSpec;
  readonly image: string;
  readonly node: string | undefined;
}

/** The build's token is in the Secret that has the Job's name. */
export function buildJob(app: App, release: Release, options: BuildJobOptions): Job {
  const { name, spec, image, node } = options;
  const container = {
    image,
    // A path inside the builder's archive, which api serves.
    command: ['node', 'libs/build/builder.js'],
    envFrom: [{ prefix: CONFIG_PREFIX, secretRef: { name: metaOf(release).name } }, { secretRef: { name } }],
    env: [{ name: BUILD_SPEC_VARIABLE, value: literal(JSON.stringify(spec)) }],
  };
  const fetch = { folder: 'builder', path: `${spec.releasePath}/builder`, secret: name };
  return jobOf({ app, release, process: 'build', container, fetch, node }, options);
}
