import { create } from '@bufbuild/protobuf';
import { type Command, Option } from 'commander';
import { type Cluster, ClusterSchema, NamespaceSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { SecretSchema } from '../../gen/berth/v1/config_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type AnyObject, kinds } from '../../libs/model/resources/kinds.ts';
import {
  KUBECONFIG_KEY,
  KUBECONFIG_NAMESPACE,
  KUBECONFIG_SECRET_TYPE,
} from '../../libs/model/resources/kubeconfig-secret.ts';
import { findCondition, metaOf } from '../../libs/model/resources/metadata.ts';
import { withClient } from '../connection/session.ts';
import { follow, withDeadline } from '../objects/follow.ts';
import { addExamples } from '../options/common.ts';
import { durationOption } from '../options/values.ts';

const ATTACH_TIMEOUT_MS = 60_000;

interface AttachOptions {
  readonly kubeconfig?: string;
  readonly kubeContext?: string;
  readonly inCluster?: boolean;
  readonly schedulerName?: string;
  readonly observe?: boolean;
  readonly timeout?: number;
}

const secretNameFor = (cluster: string): string => `cluster-${cluster}`;

async function credentialsFor(client: BerthClient, name: string, path: string, context?: string): Promise<AnyObject[]> {
  const { flatten, readKubeconfig } = await import('../../libs/client/kubernetes/kubeconfig.ts');
  const secret = create(SecretSchema, {
    metadata: { namespace: KUBECONFIG_NAMESPACE, name: secretNameFor(name) },
    type: KUBECONFIG_SECRET_TYPE,
    stringData: { [KUBECONFIG_KEY]: await flatten(await readKubeconfig(path, context)) },
  });
  if (await client.get(kinds.Namespace, KUBECONFIG_NAMESPACE)) return [secret];
  return [create(NamespaceSchema, { metadata: { name: KUBECONFIG_NAMESPACE } }), secret];
}

/** Waits for pod-source to report on the current spec and credentials. Undefined if `signal` aborts first. */
async function waitForStatus(client: BerthClient, name: string, signal: AbortSignal): Promise<Cluster | undefined> {
  for await (const changes of follow(client, kinds.Cluster, { name, signal })) {
    for (const { object: cluster } of changes) {
      const { spec, status } = cluster;
      const secret = spec?.secretName
        ? await client.get(kinds.Secret, spec.secretName, KUBECONFIG_NAMESPACE)
        : undefined;
      const isCurrent =
        status?.observedGeneration === metaOf(cluster).generation &&
        status.observedSecretVersion === metaOf(secret ?? {}).resourceVersion;
      if (isCurrent && findCondition(status.conditions, 'Ready')?.status !== 'Unknown') return cluster;
    }
  }
  return undefined;
}

async function attach(name: string, options: AttachOptions, command: Command): Promise<void> {
  const { kubeconfig, kubeContext, inCluster, schedulerName, observe, timeout = ATTACH_TIMEOUT_MS } = options;
  if (kubeconfig === undefined && !inCluster) command.error('error: give --kubeconfig FILE, or --in-cluster');
  const { spec, status } =
    (await withClient(async (client) => {
      const credentials = kubeconfig === undefined ? [] : await credentialsFor(client, name, kubeconfig, kubeContext);
      const wanted = { secretName: inCluster ? '' : secretNameFor(name), inCluster, schedulerName, observe };
      await client.apply([...credentials, create(ClusterSchema, { metadata: { name }, spec: wanted })]);
      return withDeadline(timeout, (signal) => waitForStatus(client, name, signal));
    })) ?? {};
  const ready = findCondition(status?.conditions, 'Ready');
  if (ready?.status !== 'True') {
    const problem = `cluster/${name} is not ready: ${printable(ready?.message ?? 'it has not been listed yet')}`;
    throw new BerthError('Unavailable', `${problem}\nIt stays attached; "berth cluster detach ${name}" removes it.`);
  }
  console.log(printable(`cluster/${name} attached: Kubernetes ${status?.version} at ${status?.server}`));
  const doing = observe ? 'says where it would place' : 'places';
  console.error(`Berth ${doing} the pods that have "schedulerName: ${spec?.schedulerName}".`);
}

async function detach(name: string): Promise<void> {
  await withClient(async (client) => {
    const { deleted } = await client.delete(kinds.Cluster, name);
    if (deleted.length === 0) throw new BerthError('NotFound', printable(`cluster/${name} not found`));
    await client.delete(kinds.Secret, secretNameFor(name), { namespace: KUBECONFIG_NAMESPACE });
  });
  console.log(`cluster/${name} detached`);
}

export function register(program: Command): void {
  const cluster = program.command('cluster').description('Attach to Kubernetes clusters, as a scheduler.');
  addExamples(cluster, 'berth cluster attach prod --kubeconfig berth.kubeconfig', 'berth get clusters');

  const inCluster = new Option('--in-cluster', 'use the service account of the pod that Berth runs in');
  const attaching = cluster
    .command('attach')
    .description("Place a Kubernetes cluster's pods. Run it again to change the credentials or the mode.")
    .argument('<name>', 'what to call the cluster in Berth')
    .option('--kubeconfig <file>', 'the credentials, which are stored as a Secret')
    .option('--kube-context <name>', "the kubeconfig's context to use, if not its current one")
    .addOption(inCluster.conflicts(['kubeconfig', 'kubeContext']))
    .option('--scheduler-name <name>', 'place the pods that have this schedulerName (default: berth)')
    .option('--observe', 'decide and report, but write nothing to the cluster')
    .option('--timeout <duration>', 'how long to wait for the first listing (default: 60s)', durationOption)
    .action(attach);
  addExamples(
    attaching,
    'berth cluster attach prod --kubeconfig berth.kubeconfig',
    'berth cluster attach prod --kubeconfig read-only.kubeconfig --observe --scheduler-name default-scheduler',
  );

  const detaching = cluster
    .command('detach')
    .description('Stop placing its pods and forget its credentials. Nothing in the cluster changes.')
    .argument('<name>')
    .action(detach);
  addExamples(detaching, 'berth cluster detach prod');
}
