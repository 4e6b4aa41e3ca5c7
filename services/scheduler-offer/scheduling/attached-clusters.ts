import { create } from '@bufbuild/protobuf';
import { RefusalSchema } from '../../../gen/berth/internal/v1/binds_pb.ts';
import type { Cluster, Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { createScope, untilAborted } from '../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { PodSourceLink } from '../../../libs/client/kubernetes/pod-source-feeds.ts';
import { followPodSource } from '../../../libs/client/kubernetes/pod-source-feeds.ts';
import { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import type { PodCache } from '../../../libs/model/pods/pod-table.ts';
import { findCondition } from '../../../libs/model/resources/metadata.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';
import type { ClusterClient, ClusterClients } from '../../../libs/transport/manager/cluster-clients.ts';
import { openTerm, type Term } from '../../../libs/transport/manager/term.ts';
import { type BindClient, createBindClient } from './bind-client.ts';
import { createSchedulerCaches } from './caches.ts';
import { type ClusterScheduler, type ClusterSchedulerOptions, startClusterScheduler } from './cluster-scheduler.ts';
import type { OfferPool } from './offer-pool.ts';

export interface AttachedScheduler extends ClusterClient {
  /** Set once the cluster's feeds have been read. */
  scheduling?: ClusterScheduler;
}

interface Options extends PodSourceLink, Pick<ClusterSchedulerOptions, 'values'> {
  readonly clusters: Informer<Cluster>;
  readonly clients: ClusterClients<AttachedScheduler>;
}

/** A Kubernetes node's status is an offer that never expires. Kubernetes itself taints a node that falls silent. */
function offersOf(nodes: Informer<Node>): OfferPool {
  return {
    usable: (node) => nodes.items.get(node)?.status,
    ageMs: () => 0,
    isWarmedUp: () => true,
    onChange() {},
    forget() {},
    run: untilAborted,
    catchUp: async () => {},
  };
}

/**
 * For an attached cluster, pod-source replies once it has accepted a bind, and its feed shows the pod on the node from
 * then on. A bind that fails before the scheduler reads the feed never shows there, and its capacity would stay
 * charged. So a bind that the feed does not show becomes a refusal.
 */
function withConfirmation(bindClient: BindClient, pods: PodCache): BindClient {
  return async (request) => {
    const reply = await bindClient(request);
    if (reply === undefined) return undefined;
    const refused = new Set(reply.refusals.map(({ index }) => index));
    const unseen = (): number[] =>
      (request.binds ?? []).flatMap(({ key = '' }, index) =>
        !refused.has(index) && pods.pods.get(key)?.node === '' ? [index] : [],
      );
    // The catch-up fails only when the term has ended.
    if (unseen().length > 0) await pods.catchUp().catch(() => {});
    for (const index of unseen()) reply.refusals.push(create(RefusalSchema, { index, reason: 'it did not last' }));
    return reply;
  };
}

function attach(parent: Term, cluster: string, options: Options): AttachedScheduler {
  const { bus, values } = options;
  const scope = createScope(parent.signal);
  const { term, begin } = openTerm({ ...parent, signal: scope.signal, log: parent.log.child({ cluster }) });
  const origin = followPodSource(cluster, options);
  const caches = createSchedulerCaches(origin, { podSource: origin, offersOf });
  for (const cache of Object.values(caches)) term.addCache(cache);
  const attached: AttachedScheduler = { close: () => scope.abort() };
  begin()
    .then(() => {
      const unconfirmed = createBindClient(term, { bus, cluster, timeoutMs: values.bindTimeout });
      const bindClient = withConfirmation(unconfirmed, caches.pods);
      const ledger = new DiskLedger({ allowsForeignVolumes: true });
      attached.scheduling = startClusterScheduler(term, { caches, bindClient, values, ledger });
    })
    .catch((error) => scope.signal.aborted || term.log.error({ err: error }, 'cannot place in an attached cluster'));
  return attached;
}

/** Gives each attached cluster a scheduler of its own, so that none waits for another. Returns a lookup by name. */
export function scheduleAttachedClusters(term: Term, options: Options): (cluster: string) => ClusterScheduler {
  const { clusters, clients } = options;
  function syncCluster(name: string, cluster: Cluster | undefined): void {
    const isReady = findCondition(cluster?.status?.conditions, 'Ready')?.status === 'True';
    if (cluster === undefined) clients.remove(name);
    else if (isReady && clients.get(name) === undefined) clients.add(name, attach(term, name, options));
  }
  for (const name of clients.names()) clients.remove(name);
  for (const [name, cluster] of clusters.items) syncCluster(name, cluster);
  clusters.onChange(syncCluster, term.signal);

  return (name) => {
    const scheduling = clients.get(name)?.scheduling;
    if (scheduling) return scheduling;
    throw new BerthError('Unavailable', `the scheduler has not read cluster ${name} yet`);
  };
}
