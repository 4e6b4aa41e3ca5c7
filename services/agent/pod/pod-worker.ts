import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { create, equals } from '@bufbuild/protobuf';
import { type PodReport, PodReportSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import { backoffMs, createScope, sleep, untilAborted } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../libs/basics/files/durable-files.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import type { LocalPod } from '../node/local-node.ts';
import { removeWritten } from '../system/as-root.ts';
import { createConfigSource } from './config/pod-config.ts';
import { PodContainers } from './container/pod-containers.ts';
import { createGracePeriod, drainTraffic, graceMsOf } from './container/termination.ts';
import { portAddressOf } from './network/addresses.ts';
import { PodConnection } from './network/pod-connection.ts';
import type { NodeContext, PodContext } from './pod-context.ts';
import { createStateSaver, type PodFailure, type PodState, type WantedPod } from './pod-state.ts';
import { podStatusOf } from './pod-status.ts';
import { enforceDeadline, resyncPeriodically } from './pod-upkeep.ts';
import { assignPorts, holdPorts, PortTaken, releasePorts } from './ports.ts';
import { createVolumeManager } from './volumes/volumes.ts';

const SAVE_RETRY_MS = 5_000;
const RETRY = { firstMs: 200, maxMs: 30_000 };

/** One pod on the node, from its admission until its folder is gone. */
export interface PodWorker {
  readonly state: PodState;
  /** Resolves once nothing of the pod runs, nor will under this agent. */
  readonly done: Promise<void>;
  /** Whether it has been told to stop, or has ended. */
  isStopping(): boolean;
  isDone(): boolean;
  /** True until the pod is done, and after that while a runtime cannot say what became of a container. */
  mayRun(): boolean;
  update(pod: WantedPod): void;
  /** Stops it for good. A second call may shorten the grace period. */
  stop(): void;
  /** Restarts the containers that have a persistent volume. */
  restartContainers(cause: string): void;
  /** Of its runs that are starting or have not been seen to end. Undefined while that is not known. */
  runMarks(): string[] | undefined;
  killRuns(): void;
  /** Stops it so that the next agent runs it again. */
  suspend(): void;
  /** Stops it, then removes every trace. */
  remove(): Promise<void>;
  /** Call it when the node's pod network has changed. */
  networkChanged(): void;
  /** Reports the status even if it has not changed. */
  reportAgain(): void;
  lookUp(): LocalPod;
}

/** Resolves once the pod fits on the node, or to the reason why it never will. */
type AdmitPod = () => Promise<PodFailure | undefined>;

export function startPodWorker(node: NodeContext, state: PodState, admit: AdmitPod): PodWorker {
  const { namespace, name, uid } = state.pod.metadata;
  const folder = join(node.folder, 'pods', encodeURIComponent(uid).replaceAll('.', '%2E'));
  const identity = { namespace, name, uid, folder };
  const log = node.log.child({ pod: keyOf(identity) });
  const save = createStateSaver(folder, state);
  const stopping = createScope(node.signal);
  const retrying = createScope(node.signal);
  const grace = createGracePeriod(node.signal);
  const updated = createWakeup();
  let phase: 'adopting' | 'running' | 'done' | 'removed' = 'adopting';
  let suspended = false;
  let saved = Promise.resolve(true);
  let saveRetry: NodeJS.Timeout | undefined;
  let reported: PodReport | undefined;

  const common = {
    node,
    identity,
    state,
    log,
    volumes: createVolumeManager(state, node, folder),
    config: createConfigSource(node.api, state.pod, folder),
    stopping: stopping.signal,
    changed,
    fail,
  };
  const network = new PodConnection(common, () => containers);
  const context: PodContext = { ...common, network };
  const containers: PodContainers = new PodContainers(context);
  const { all, init, main } = containers;

  function report(): void {
    const over = phase === 'done' && !suspended;
    const facts = { nodeAddress: node.address, publishesPorts: node.network?.publishesPorts() ?? false };
    const status = podStatusOf({ state, ...facts, init, main, stopping: stopping.signal.aborted, over });
    const stopped = over && state.pod.metadata.deletionTimestamp !== '';
    const next = create(PodReportSchema, { namespace, name, uid, status, stopped });
    state.conditions = status.conditions;
    if (reported && equals(PodReportSchema, reported, next)) return;
    reported = next;
    node.report(next);
  }

  /** A full disk must not stop pods from being restarted or stopped, so the save is tried again meanwhile. */
  function saveLater(err: unknown): boolean {
    log.error({ err }, 'pod state not saved');
    clearTimeout(saveRetry);
    saveRetry = setTimeout(changed, SAVE_RETRY_MS).unref();
    return false;
  }

  async function changed(): Promise<boolean> {
    // Changes made in the same tick share one report.
    await Promise.resolve();
    if (phase === 'adopting' || phase === 'removed' || node.signal.aborted) return false;
    report();
    saved = save().then(() => true, saveLater);
    return saved;
  }

  function stop(): void {
    grace.limitTo(graceMsOf(state.pod));
    stopping.abort();
    containers.stopRestarting();
    void changed();
  }

  function fail(failure: PodFailure): void {
    if (stopping.signal.aborted) return;
    log.warn(failure, 'pod failed');
    state.failure = failure;
    stop();
  }

  /** Nothing is started before the pod is on disk, or a crash could leave a process that no agent knows. */
  async function admitAndSave(): Promise<void> {
    if (state.ports && containers.mayRun) return holdPorts(uid, state.pod.spec, state.ports, { running: true });
    const refusal = await Promise.race([admit(), untilAborted(stopping.signal)]);
    if (refusal) fail(refusal);
    if (stopping.signal.aborted) return;
    try {
      // While nothing of the pod ran, another program may have taken a port that it had.
      state.ports = await assignPorts(uid, state.pod.spec, node.settings.podPorts, state.ports, state.network.members);
      // Mode 711 lets another user reach the pod's volumes from a working directory inside.
      await mkdir(folder, { recursive: true, mode: 0o711 });
      await save();
      await syncPath(dirname(folder));
    } catch (error) {
      const reason = error instanceof PortTaken ? 'NodePorts' : 'UnexpectedAdmissionError';
      fail({ reason, message: messageOf(error) });
    }
  }

  async function stopContainers(): Promise<void> {
    const serving = main.some(({ state: { ready } }) => ready);
    stop();
    await changed();
    if (serving) await drainTraffic(context, grace.remainingMs(), grace.over);
    await containers.stop(grace);
  }

  async function releaseNetwork(): Promise<void> {
    const warn = (err: unknown): void => log.warn({ err }, "pod's network not released");
    if (!containers.stateUnknown) await network.leave({ forGood: !suspended }).catch(warn);
    for (const runtime of node.runtimes.values()) await runtime.releasePod(identity).catch(warn);
  }

  async function runPod(): Promise<void> {
    await Promise.all(all.map((container) => container.adopt()));
    if (state.failure) stop();
    if (!stopping.signal.aborted && !main.every((container) => container.state.result)) {
      containers.prepareInit();
      await admitAndSave();
    }
    phase = 'running';
    if (stopping.signal.aborted) for (const container of all) container.stopRestarting();
    // It goes on while the pod stops, since a preStop hook or a sidecar may need the network.
    const connecting = createScope(node.signal);
    const connected = node.network && network.keepConnected(connecting.signal);
    const upkeep = [enforceDeadline(context, updated), resyncPeriodically(context, containers)];
    await Promise.race([containers.run(), untilAborted(stopping.signal)]);
    if (!node.signal.aborted) await stopContainers();
    await Promise.all([...upkeep, ...all.map((container) => container.run(Promise.resolve()))]);
    grace.end();
    connecting.abort();
    await connected;
    if (!node.signal.aborted) await releaseNetwork();
    releasePorts(uid);
    phase = 'done';
    await changed();
    await saved;
  }

  // The ports are held at once, or another pod could be given one while this pod's containers are being adopted.
  if (state.ports) {
    const running = all.some(({ state: { startedAtMs } }) => startedAtMs !== undefined);
    holdPorts(uid, state.pod.spec, state.ports, { running });
  }
  const done = runPod();
  let removal: Promise<void> | undefined;

  async function remove(): Promise<void> {
    stop();
    await done;
    if (containers.stateUnknown) return;
    await changed();
    phase = 'removed';
    for (let failures = 1; !node.signal.aborted; failures++) {
      try {
        for (const runtime of node.runtimes.values()) await runtime.removePod(identity);
        await network.leave({ forGood: true });
        await context.volumes.release();
        return await removeWritten(node, folder);
      } catch (err) {
        log.warn({ err }, 'pod not removed yet');
        // What is left must not hold up a shutdown. The next agent removes it.
        if (retrying.signal.aborted) return;
        await sleep(backoffMs(failures, RETRY), retrying.signal);
      }
    }
  }

  return {
    state,
    done,
    isStopping: () => stopping.signal.aborted,
    isDone: () => phase === 'done' || phase === 'removed',
    mayRun: () => phase === 'adopting' || phase === 'running' || containers.stateUnknown,
    update(pod) {
      const relabelled = !isDeepStrictEqual(state.pod.metadata.labels, pod.metadata.labels);
      state.pod = pod;
      if (relabelled) network.labelsChanged();
      updated.notify();
      if (pod.metadata.deletionTimestamp) stop();
      for (const container of all) container.resize();
      void changed();
    },
    stop,
    restartContainers: (cause) => containers.restartVolumeUsers(cause),
    runMarks: () =>
      phase === 'adopting' || containers.stateUnknown ? undefined : all.flatMap(({ mark }) => mark ?? []),
    killRuns() {
      for (const { instance } of all) instance?.stop(0).catch((err) => log.warn({ err }, 'run not killed'));
    },
    suspend() {
      retrying.abort();
      // A pod that is already on its way out goes on stopping, unless its runtime is away and it never could.
      if ((stopping.signal.aborted || state.failure) && !containers.stateUnknown) return;
      suspended = true;
      for (const container of all) container.interrupt();
      stop();
    },
    remove() {
      removal ??= remove().finally(() => retrying.abort());
      return removal;
    },
    networkChanged() {
      if (state.network.mode !== 'pod-network') return;
      network.networkChanged();
      void changed();
    },
    reportAgain() {
      reported = undefined;
      void changed();
    },
    lookUp: () => ({
      ...identity,
      spec: state.pod.spec,
      container: (wanted) => all.find(({ spec }) => spec.name === wanted)?.lookUp(),
      // The address of a pod that has ended may be another's by now.
      portAddress: (port) => (phase === 'running' ? portAddressOf(state, node.address, port) : undefined),
      networkNamespace: network.namespace,
    }),
  };
}
