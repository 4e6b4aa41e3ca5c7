import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { PodSnapshotSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { sameMessage } from '../../../libs/basics/codec/same.ts';
import { nodesOf } from '../../../libs/decisions/placement/disks/storage-index.ts';
import { isFinal, isMirror, type PodRecord, statusKey } from '../../../libs/model/pods/pod-record.ts';
import { MESSAGE_MAX_BYTES } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import type { PodSourceContext } from '../context.ts';
import { buildChain, type EnvOverlay, type PodFilter, runFilters } from './filter-chain.ts';
import { endpointsOf, peersOf } from './peers.ts';
import { createRegistry, type PodRegistry, type RegistryEvent, registeredFilter } from './pod-registry.ts';

const NODES_PER_YIELD = 100;
/** During a burst, binds go before snapshots. A node never waits longer than this for its snapshot. */
const YIELD_TO_BINDS_MAX_MS = 3_000;
const BUSY_POLL_MS = 5;

export interface PodSnapshotSender {
  build(node: string): MessageInitShape<typeof PodSnapshotSchema>;
  resend(node: string): void;
}

interface Options {
  readonly overlays: readonly EnvOverlay[];
  /** The first revision after the last restore, or 0. */
  readonly epochStart: bigint;
  isBinding(): boolean;
  onRegistryEvent(event: RegistryEvent, pod: PodRecord): void;
}

interface NodeSource {
  readonly registry: PodRegistry;
  readonly chain: readonly PodFilter[];
  /** A node that has applied this revision is up to date. */
  changedAt: bigint;
}

/** The stored bytes, unless a filter edited the pod. An ended pod carries its status, so that it is not run again. */
function entriesOf(pods: readonly PodRecord[]): FeedEntry[] {
  const templates = new Map<string, FeedEntry>();
  const entries: FeedEntry[] = [];
  for (const { key, stored, spec, entry, template, status, statusRevision } of pods) {
    if (template) templates.set(template.key, template.entry);
    const edited = spec !== (stored.spec ?? template?.stored.template?.spec);
    entries.push(edited ? { ...entry, value: toBinary(StoredPodSchema, { ...stored, spec }) } : entry);
    if (status && isFinal(status)) {
      const value = toBinary(PodStatusSchema, status);
      entries.push({ key: statusKey(key), value, revision: statusRevision, deleted: false });
    }
  }
  return [...templates.values(), ...entries];
}

/** Sends a node its whole set of pods and volumes when that changes, or when its heartbeat shows an older one. */
export function startPodSnapshots(context: PodSourceContext, options: Options): PodSnapshotSender {
  const { term, bus, pods, offers, storage } = context;
  const { storageIndex } = context.disks;
  const { overlays, epochStart, isBinding, onRegistryEvent } = options;
  const sources = new Map<string, NodeSource>();
  /** Each node that is due a snapshot, and since when. The longest due comes first. */
  const due = new Map<string, number>();
  const wakeup = createWakeup();

  /** Rises with each change. A snapshot draws on several feeds, so no one feed's revision can order snapshots. */
  let revision = pods.position().revision;

  function resend(node: string): void {
    if (!due.has(node)) due.set(node, performance.now());
    wakeup.notify();
  }

  function noteChange(node: string): NodeSource {
    let source = sources.get(node);
    if (source === undefined) {
      const registry = createRegistry(onRegistryEvent);
      source = { registry, chain: buildChain(overlays, registeredFilter(registry)), changedAt: 0n };
      sources.set(node, source);
    }
    source.changedAt = ++revision;
    resend(node);
    return source;
  }

  function build(node: string): MessageInitShape<typeof PodSnapshotSchema> {
    const accepted = runFilters(sources.get(node)?.chain ?? [], [...pods.onNode(node).values()]);
    const data = { volumes: [...storageIndex.volumesOn(node)], volumeSnapshots: [...storageIndex.snapshotsOn(node)] };
    const peers = endpointsOf(peersOf(node, storageIndex), storage.inventories.items);
    return { term: term.id, revision, epochStart, entries: entriesOf(accepted), ...data, peers };
  }

  function send(node: string): void {
    const snapshot = build(node);
    const bytes = toBinary(PodSnapshotSchema, snapshot);
    const signalOnly = (): Uint8Array =>
      toBinary(PodSnapshotSchema, { term: term.id, revision: snapshot.revision, oversized: true });
    bus.publish(subjects.node(node, 'pods'), bytes.length <= MESSAGE_MAX_BYTES ? bytes : signalOnly());
  }

  function follow(next: PodRecord | undefined, previous: PodRecord | undefined): void {
    const unchanged = next?.entry === previous?.entry && next?.node === previous?.node;
    if (unchanged && isFinal(next?.status) === isFinal(previous?.status)) return;
    if (previous?.node) noteChange(previous.node);
    if (!next?.node) return;
    const { registry } = noteChange(next.node);
    if (!isMirror(next)) registry.bind(next);
  }

  for (const pod of pods.pods.values()) follow(pod, undefined);
  pods.onChange((_key, next, previous) => follow(next, previous), term.signal);
  for (const cache of [storage.volumes, storage.volumeSnapshots]) {
    cache.onChange((_key, next, previous) => {
      for (const object of [previous, next]) if (object) nodesOf(object).forEach(noteChange);
    }, term.signal);
  }
  storage.inventories.onChange((node, next, previous) => {
    const [endpoint, before] = [next?.status?.transfer, previous?.status?.transfer];
    if (!(endpoint && before && sameMessage(endpoint, before))) peersOf(node, storageIndex).forEach(noteChange);
  }, term.signal);
  for (const node of offers.offers.keys()) resend(node);
  offers.onOffer(({ node, applied }) => {
    if (applied.term < term.id || applied.revision < (sources.get(node)?.changedAt ?? 0n)) resend(node);
  }, term.signal);

  term.addRunnable('snapshots', async (signal) => {
    while (!signal.aborted) {
      await wakeup.wait(signal);
      let sent = 0;
      for (const [node, sinceMs] of due) {
        if (sent++ % NODES_PER_YIELD === 0) {
          await yieldToEventLoop();
          while (isBinding() && performance.now() < sinceMs + YIELD_TO_BINDS_MAX_MS) await sleep(BUSY_POLL_MS);
        }
        if (signal.aborted) return;
        due.delete(node);
        send(node);
      }
    }
  });

  return { build, resend };
}
