import { create, equals } from '@bufbuild/protobuf';
import { type Cluster, ClusterStatusSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Secret } from '../../../../gen/berth/v1/config_pb.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import type { EventRecorder } from '../../../../libs/model/resources/event-recorder.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { KUBECONFIG_NAMESPACE } from '../../../../libs/model/resources/kubeconfig-secret.ts';
import { metaOf, withCondition } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import type { FeedSource } from '../../../../libs/transport/feed/feed-source.ts';
import type { Informer } from '../../../../libs/transport/feed/informer.ts';
import type { ClusterClient, ClusterClients } from '../../../../libs/transport/manager/cluster-clients.ts';
import { createTaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import { openTerm } from '../../../../libs/transport/manager/term.ts';
import type { PodSourceContext } from '../../context.ts';
import type { ClusterLink } from './link.ts';

/** How soon a new kubeconfig, or a change in a cluster's health, is noticed. */
const CHECK_PERIOD_MS = { starting: 100, settled: 1_000 };

export interface ClusterAttachment extends ClusterClient, ClusterLink {
  /** Changes with the Cluster's spec and with its Secret. */
  readonly revision: string;
}

interface AttachmentOptions {
  readonly record: EventRecorder;
  readonly clusters: Informer<Cluster>;
  readonly clients: ClusterClients<ClusterAttachment>;
  readonly allowExec: boolean;
}

export function attachedFeed(clients: ClusterClients<ClusterAttachment>, name: string): Pick<FeedSource, 'sync'> {
  const feed = clients.get(name.split('/')[0] ?? '')?.feed(name);
  if (feed) return feed;
  throw new BerthError('FailedPrecondition', `${name} is not attached, or has not been listed yet`);
}

/** Keeps a link to each Cluster, and writes the link's health to its status, until the term ends. */
export function startAttachments({ term, bus, store }: PodSourceContext, options: AttachmentOptions): void {
  const { clusters, clients } = options;

  async function attach(cluster: Cluster, secret: Secret | undefined): Promise<ClusterAttachment> {
    const { name, uid, generation } = metaOf(cluster);
    const revision = `${uid} ${generation} ${secret?.metadata?.resourceVersion}`;
    const current = clients.get(name);
    if (current?.revision === revision) return current;
    // The Kubernetes code is loaded only once a cluster is attached.
    const { startLink } = await import('./link.ts');
    const scope = createScope(term.signal);
    const opened = openTerm({ ...term, signal: scope.signal, log: term.log.child({ cluster: name }) });
    await opened.begin();
    const link = await startLink(opened.term, { ...options, bus, cluster, secret });
    const attachment = { ...link, revision, close: () => scope.abort() };
    clients.add(name, attachment);
    return attachment;
  }

  async function reconcile(name: string): Promise<void> {
    const cluster = clusters.items.get(name);
    if (cluster === undefined) return clients.remove(name);
    const secretName = cluster.spec?.secretName;
    const secretKey = `${KUBECONFIG_NAMESPACE}/${secretName}`;
    const secret = secretName ? await store.getObject(kinds.Secret, secretKey) : undefined;
    const { ready, ...facts } = (await attach(cluster, secret)).health();
    queue.addAfter(name, ready.status === 'Unknown' ? CHECK_PERIOD_MS.starting : CHECK_PERIOD_MS.settled);
    const status = create(ClusterStatusSchema, {
      ...facts,
      observedGeneration: metaOf(cluster).generation,
      observedSecretVersion: secret?.metadata?.resourceVersion,
      conditions: withCondition(cluster.status?.conditions, { type: 'Ready', ...ready }),
    });
    if (cluster.status && equals(ClusterStatusSchema, cluster.status, status)) return;
    const updated: Cluster = { ...cluster, status };
    await clusters.reach(await store.write([putObject(updated)], term.fence));
  }

  const queue = createTaskQueue({ handle: reconcile, workers: 4, log: term.log });
  for (const name of clients.names()) clients.remove(name);
  for (const name of clusters.items.keys()) queue.add(name);
  clusters.onChange(queue.add, term.signal);
  term.addRunnable('attachments', queue);
}
