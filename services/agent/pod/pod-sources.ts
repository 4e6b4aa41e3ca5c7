import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import {
  NodeService,
  PodReportSchema,
  type PodSnapshot,
  PodSnapshotSchema,
} from '../../../gen/berth/internal/v1/node_pb.ts';
import { PodSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { readIfPresent, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import {
  annotationsOf,
  isFinal,
  isMirror,
  isTerminating,
  type PodRecord,
} from '../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../libs/model/pods/pod-table.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { createSnapshotApplier, NO_SNAPSHOT, type SnapshotApplier } from '../protocol/snapshots.ts';
import type { StatusReporter } from '../protocol/status-reporter.ts';
import type { NodeContext } from './pod-context.ts';
import type { ListedPod, PodSet } from './pod-set.ts';
import { createStaticReader, staticPodsToRun } from './static-pods.ts';

/** The two places a node's pods come from: the cluster's snapshots, and its own folder of static pods. */
interface PodSources {
  readonly snapshots: SnapshotApplier;
  readStaticPods(): Promise<void>;
  problems(): readonly string[];
}

function asListed(pod: PodRecord): ListedPod {
  const metadata = { ...pod.metadata, labels: pod.labels, annotations: annotationsOf(pod) };
  return { metadata, spec: pod.spec, isStatic: false, ended: isFinal(pod.status) };
}

/** Gives `pods` what is on the node's disk, so that it needs no server to start. */
export async function openPodSources(node: NodeContext, pods: PodSet, reporter: StatusReporter): Promise<PodSources> {
  const { log } = node;
  const snapshotFile = join(node.folder, 'snapshot.bin');
  const readFolder = createStaticReader(node.settings.staticPods, node.name);
  let staticPods: readonly ListedPod[] = [];
  let mirrored = new Set<string>();
  let problems: readonly string[] = [];

  function reportStaticPods(): void {
    reporter.reportStaticPods(staticPods.map(({ metadata, spec }) => create(PodSchema, { metadata, spec })));
  }

  async function readStaticPods(): Promise<void> {
    const reading = await readFolder();
    if (reading === undefined) return;
    problems = reading.problems;
    for (const problem of [...problems, ...reading.warnings]) log.warn({ problem }, 'static pod manifest');
    staticPods = staticPodsToRun(reading, pods.staticPods());
    pods.replace('static', staticPods);
    if (staticPods.length > 0 || mirrored.size > 0) reportStaticPods();
  }

  /**
   * A mirror pod may be deleted, for example with its Node. Its static pod keeps running, and the mirror is made again.
   */
  function reconcileMirrors(mirrors: readonly PodRecord[]): void {
    for (const { namespace, name, uid } of mirrors.filter(isTerminating).map(({ metadata }) => metadata)) {
      reporter.report(create(PodReportSchema, { namespace, name, uid, stopped: true }));
    }
    const before = mirrored;
    mirrored = new Set(mirrors.filter((mirror) => !isTerminating(mirror)).map(({ metadata }) => metadata.uid));
    for (const uid of mirrored) if (!before.has(uid)) pods.reportAgain(uid);
    const matched = staticPods.filter(({ metadata }) => mirrored.has(metadata.uid)).length;
    if (matched !== staticPods.length || matched !== mirrored.size) reportStaticPods();
  }

  function applyPods(records: readonly PodRecord[]): void {
    pods.replace('cluster', records.filter((pod) => !isMirror(pod)).map(asListed));
    reconcileMirrors(records.filter(isMirror));
  }

  async function applySavedSnapshot(): Promise<PodSnapshot | undefined> {
    try {
      const bytes = await readIfPresent(snapshotFile);
      const saved = bytes && fromBinary(PodSnapshotSchema, bytes);
      if (saved) node.disks?.follow(saved);
      if (saved) applyPods(assemblePods(saved.entries));
      return saved;
    } catch (err) {
      log.warn({ err }, 'saved snapshot not readable; keeping the pods as they are');
      return undefined;
    }
  }

  await readStaticPods();
  let inForce = await applySavedSnapshot();
  const { term, revision } = inForce ?? NO_SNAPSHOT;
  const snapshots = createSnapshotApplier({
    applied: { term, revision },
    fetchWhole: async () => (await createClient(NodeService, node.api).getSnapshot({})).snapshot,
    reportHoldings: async () => (await createClient(NodeService, node.api).reportHoldings({ held: inForce })).snapshot,
    async apply(snapshot) {
      const records = assemblePods(snapshot.entries);
      await writePrivateFile(snapshotFile, toBinary(PodSnapshotSchema, snapshot));
      node.disks?.follow(snapshot);
      applyPods(records);
      // A restored store has old statuses, or none.
      if (snapshot.epochStart > (inForce?.term ?? 0n))
        for (const { metadata } of records) pods.reportAgain(metadata.uid);
      inForce = snapshot;
    },
  });
  return { snapshots, readStaticPods, problems: () => problems };
}
