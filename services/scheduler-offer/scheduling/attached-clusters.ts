import { create } from '@bufbuild/protobuf';
import { RefusalSchema } from '../../../gen/berth/internal/v1/binds_pb.ts';
import type { Cluster, Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { createScope, untilAborted } from '../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { followPodSource } from '../../../libs/client/kubernetes/attached.ts';
import { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import type { PodCache } from '../../../libs/model/pods/pod-table.ts';
import { findCondition } from '../../../libs/model/resources/metadata.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';
import type { ClusterClient, ClusterClients } from '../../../libs/transport/manager/cluster-clients.ts';
import { openTerm, type Term } from '../../../libs/transport/manager/term.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import { type Courier, createCourier } from './bind-client.ts';
import { createSources } from './caches.ts';
import { type Leadership, type PlacingOptions, startPlacing } from './cluster-scheduler.ts';
import type { OfferPool } from './offer-pool.ts';

export interface Attached extends ClusterClient {
  /** Set once the cluster's feeds have been read. */
  leadership?: Leadership;
}

interface Options extends Pick<PlacingOptions, 'values'> {
  readonly bus: Bus;
  readonly log: Logger;
  readonly podSource: Channel;
  readonly clusters: Informer<Cluster>;
  readonly held: ClusterClients<Attached>;
}

/** A Kubernetes node's status is a standing offer. Its cluster taints it when it falls silent. */
function offersOf(nodes: Informer<Node>): OfferPool {
  return {
    usable: (node) => nodes.items.get(node)?.status,
    ageMs: () => 0,
    hasHeardAll: () => true,
    onChange() {},
    forget() {},
    run: untilAborted,
    catchUp: async () => {},
  };
}

/**
 * Here pod-source answers once it has taken a bind on, and shows the pod on its node from then. A bind that fails
 * before the feed is read would never show at all, so it is turned into a refusal, or its room would stay charged.
 */
function confirming(courier: Courier, pods: PodCache): Courier {
  return async (request) => {
    const reply = await courier(request);
    if (reply === undefined) return undefined;
    const refused = new Set(reply.refusals.map(({ index }) => index));
    const unseen = (): number[] =>
      (request.binds ?? []).flatMap(({ key = '' }, index) =>
        !refused.has(index) && pods.pods.get(key)?.node === '' ? [index] : [],
      );
    // It fails only when the term has ended.
    if (unseen().length > 0) await pods.catchUp().catch(() => {});
    for (const index of unseen()) reply.refusals.push(create(RefusalSchema, { index, reason: 'it did not last' }));
    return reply;
  };
}

function attach(parent: Term, cluster: string, options: Options): Attached {
  const { bus, values } = options;
  const scope = createScope(parent.signal);
  const { term, begin } = openTerm({ ...parent, signal: scope.signal, log: parent.log.child({ cluster }) });
  const origin = followPodSource(cluster, options);
  const sources = createSources(origin, { podSource: origin, offersOf });
  for (const source of Object.values(sources)) term.addCache(source);
  const attached: Attached = { close: () => scope.abort() };
  begin()
    .then(() => {
      const courier = confirming(createCourier(term, { bus, cluster, timeoutMs: values.bindTimeout }), sources.pods);
      const ledger = new DiskLedger({ allowsForeignVolumes: true });
      attached.leadership = startPlacing(term, { sources, courier, values, ledger });
    })
    .catch((error) => scope.signal.aborted || term.log.error({ err: error }, 'cannot place in an attached cluster'));
  return attached;
}

/** Gives each attached cluster a scheduler of its own, so that none waits for another. Returns the way to them. */
export function placeInAttached(term: Term, options: Options): (cluster: string) => Leadership {
  const { clusters, held } = options;
  function follow(name: string, cluster: Cluster | undefined): void {
    const isReady = findCondition(cluster?.status?.conditions, 'Ready')?.status === 'True';
    if (cluster === undefined) held.remove(name);
    else if (isReady && held.get(name) === undefined) held.add(name, attach(term, name, options));
  }
  for (const name of held.names()) held.remove(name);
  for (const [name, cluster] of clusters.items) follow(name, cluster);
  clusters.onChange(follow, term.signal);

  return (name) => {
    const leadership = held.get(name)?.leadership;
    if (leadership) return leadership;
    throw new BerthError('Unavailable', `the scheduler has not read cluster ${name} yet`);
  };
}
