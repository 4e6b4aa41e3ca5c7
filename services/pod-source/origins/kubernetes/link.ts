import type { Cluster } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { Secret } from '../../../../gen/berth/v1/config_pb.ts';
import { untilAborted } from '../../../../libs/basics/async/wait.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { createKubeClient, type KubeClient } from '../../../../libs/client/kubernetes/client.ts';
import {
  inClusterContext,
  type KubeContext,
  parseStoredKubeconfig,
} from '../../../../libs/client/kubernetes/kubeconfig.ts';
import { followLocalDisks } from '../../../../libs/client/kubernetes/local-disks.ts';
import type { EventRecorder } from '../../../../libs/model/resources/event-recorder.ts';
import {
  KUBECONFIG_KEY,
  KUBECONFIG_NAMESPACE,
  KUBECONFIG_SECRET_TYPE,
} from '../../../../libs/model/resources/kubeconfig-secret.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Bus } from '../../../../libs/transport/bus/bus.ts';
import { FEED_BEAT_MS, type FeedSource } from '../../../../libs/transport/feed/feed-source.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';

import { startBinder } from './binder.ts';
import { startDecisionReporter, startObserveMode } from './decision-reporter.ts';
import { createFeeds } from './feeds.ts';
import { publishObjects } from './object-publisher.ts';

import { startPodPublisher } from './pod-publisher.ts';
import { createVolumeResolver } from './volume-resolver.ts';
import { createWatchers } from './watchers.ts';

interface LinkHealth {
  readonly ready: { status: 'True' | 'False' | 'Unknown'; reason: string; message?: string };
  readonly server?: string;
  readonly version?: string;
  readonly nodes?: number;
}

/** All that pod-source does for one Kubernetes cluster. */
export interface ClusterLink {
  /** Undefined until everything has been listed. */
  feed(name: string): Pick<FeedSource, 'sync'> | undefined;
  health(): LinkHealth;
}

interface LinkOptions {
  readonly bus: Bus;
  readonly record: EventRecorder;
  readonly cluster: Cluster;
  readonly secret: Secret | undefined;
  readonly allowExec: boolean;
}

async function contextOf({ cluster: { spec }, secret, allowExec }: LinkOptions): Promise<KubeContext> {
  if (spec?.inCluster) return inClusterContext();
  if (secret?.type !== KUBECONFIG_SECRET_TYPE) {
    const wanted = `${KUBECONFIG_SECRET_TYPE} Secret ${spec?.secretName} in ${KUBECONFIG_NAMESPACE}`;
    throw new BerthError('NotFound', `there is no ${wanted}`);
  }
  return parseStoredKubeconfig(new TextDecoder().decode(secret.data[KUBECONFIG_KEY]), { allowExec });
}

function connect(term: Term, client: KubeClient, { bus, record, cluster }: LinkOptions): ClusterLink {
  const { name, uid } = metaOf(cluster);
  const { schedulerName = '', observe = false } = cluster.spec ?? {};
  const watchers = createWatchers({ client, log: term.log });
  const all = Object.values(watchers);
  const problem = (): string | undefined => all.map((watcher) => watcher.problem()).find(Boolean);
  const feeds = createFeeds({ bus, cluster: name, term: term.id, signal: term.signal });
  let version = '';
  let listed = false;

  function begin(): void {
    const disks = followLocalDisks({ storage: watchers, pods: watchers.pods, strategy: 'spread' });
    const volumes = createVolumeResolver(watchers, disks);
    const about = { kind: 'Cluster', namespace: '', name, uid };
    const reporter = observe
      ? startObserveMode(watchers.pods, (event) => record({ ...event, about }))
      : startDecisionReporter(term, { client, pods: watchers.pods, schedulerName });
    publishObjects(watchers, feeds, volumes);
    const shared = { watchers, feeds, disks, volumes, reporter, schedulerName };
    const pods = startPodPublisher(shared);

    feeds.open();
    term.addWorkerLoop('feed-beat', FEED_BEAT_MS, feeds.beat);
    startBinder(term, { ...shared, bus, cluster: name, client, pods, observe, problem });
    listed = true;
  }

  term.signal.addEventListener('abort', client.close);
  for (const watcher of all) term.addRunnable('watch', watcher.run);
  term.addRunnable('link', async (signal) => {
    await Promise.race([Promise.all(all.map((watcher) => watcher.listed)), untilAborted(signal)]);
    version = (await client.call<{ gitVersion: string }>('GET', '/version')).gitVersion;
    begin();
    await untilAborted(signal);
  });

  function readiness(): LinkHealth['ready'] {
    const message = problem();
    if (message) return { status: 'False', reason: 'CannotWatch', message };
    if (listed) return { status: 'True', reason: 'Watching' };
    return { status: 'Unknown', reason: 'Listing', message: 'listing' };
  }
  return {
    feed: feeds.source,
    health: () => ({ ready: readiness(), server: client.server, version, nodes: watchers.nodes.items.size }),
  };
}

/** Does not wait for the cluster, and lasts as long as `term`. */
export async function startLink(term: Term, options: LinkOptions): Promise<ClusterLink> {
  try {
    return connect(term, createKubeClient(await contextOf(options)), options);
  } catch (error) {
    const ready = { status: 'False', reason: 'BadCredentials', message: messageOf(error) } as const;
    return { feed: () => undefined, health: () => ({ ready }) };
  }
}
