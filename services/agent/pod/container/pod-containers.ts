import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { settlesWithin, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { bootId } from '../../../../libs/basics/process/process-lock.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { isPersistent } from '../../../../libs/model/volumes/claims.ts';
import type { PodContext } from '../pod-context.ts';
import { isSidecar } from '../pod-state.ts';
import { ContainerWorker } from './container-worker.ts';
import type { GracePeriod } from './termination.ts';

const RESTART_REPEAT_MS = 1_000;

// What init containers write, such as an app's unpacked slug, is reused after a reboot, but only if it was flushed. The
// flush runs while the pod starts. Until it ends, `unflushedInBoot` names the boot whose page cache has the files.

/** One flush of the file system is far quicker than one for each file, but may report the failure of another's file. */
const FLUSH = 'sync -f "$0" || find "$0" -xdev -type f -exec sync {} +';

/** Call it once the init containers have ended. A pod whose files did not reach the disk fails. */
async function flushInitWork(pod: PodContext, signal: AbortSignal): Promise<void> {
  if (pod.state.unflushedInBoot === undefined) return;
  try {
    await promisify(execFile)('sh', ['-c', FLUSH, pod.identity.folder], { signal });
  } catch (error) {
    const message = `what its init containers wrote did not reach the disk: ${messageOf(error).trim().split('\n').at(-1)}`;
    if (!signal.aborted) pod.fail({ reason: 'FlushFailed', message });
    return;
  }
  pod.state.unflushedInBoot = undefined;
  await pod.changed();
}

/** A pod's containers, and the order in which they start and stop. */
export class PodContainers {
  readonly all: readonly ContainerWorker[];
  /** Sidecars included. */
  readonly init: readonly ContainerWorker[];
  readonly main: readonly ContainerWorker[];
  readonly #pod: PodContext;

  constructor(pod: PodContext) {
    const { spec } = pod.state.pod;
    this.#pod = pod;
    this.all = containersOf(spec).flatMap((container) => {
      const record = pod.state.containers.get(container.name);
      return record ? new ContainerWorker(pod, container, record) : [];
    });
    this.init = this.all.slice(0, spec.initContainers.length);
    this.main = this.all.slice(this.init.length);
  }

  /** True while a runtime cannot say whether one of the containers runs. */
  get stateUnknown(): boolean {
    return this.all.some((container) => container.stateUnknown);
  }

  /** False only when none of the containers runs. */
  get mayRun(): boolean {
    return this.all.some(({ instance, stateUnknown }) => instance ?? stateUnknown);
  }

  /** Call it before `run`. The init containers run again if a reboot has lost what any of them wrote. */
  prepareInit(): void {
    const { state, volumes } = this.#pod;
    const rebooted = state.unflushedInBoot !== undefined && state.unflushedInBoot !== bootId();
    const isLost = ({ spec, state: { result } }: ContainerWorker): boolean =>
      result?.code === 0 && (rebooted || volumes.lostWorkOf(spec));
    if (this.init.some(isLost)) for (const container of this.init) container.runAgain();
    if (this.init.some(({ spec, state: { result } }) => !isSidecar(spec) && !result)) state.unflushedInBoot = bootId();
  }

  /** Resolves once the main containers have ended for good, or an init container has failed for good. */
  run(): Promise<unknown> {
    let predecessors: Promise<unknown> = Promise.resolve();
    const initFailures = this.init.map(async (container) => {
      const ran = container.run(predecessors);
      predecessors = Promise.all([predecessors, container.unblocksNext]);
      await ran;
      if (isSidecar(container.spec) || container.state.result?.code === 0) await untilAborted(this.#pod.stopping);
    });
    void predecessors.then(() => flushInitWork(this.#pod, this.#pod.node.signal));
    return Promise.race([...initFailures, Promise.all(this.main.map((container) => container.run(predecessors)))]);
  }

  /** Sidecars go on restarting, since they serve the other containers until those have stopped. */
  stopRestarting(): void {
    for (const container of this.all) if (!this.#isSidecar(container)) container.stopRestarting();
  }

  /** Sidecars stop last, in the reverse of the order they started in. */
  async stop(grace: GracePeriod): Promise<void> {
    await Promise.all(this.all.filter((each) => !this.#isSidecar(each)).map((container) => container.stop(grace)));
    for (const sidecar of this.all.filter((each) => this.#isSidecar(each)).reverse()) await sidecar.stop(grace);
  }

  /** Restarts the containers that have a persistent volume. */
  restartVolumeUsers(cause: string): void {
    const persistent = this.#pod.state.pod.spec.volumes.filter(isPersistent).map((volume) => volume.name);
    for (const container of this.all) {
      const { volumeMounts, volumeDevices } = container.spec;
      if ([...volumeMounts, ...volumeDevices].some(({ name }) => persistent.includes(name))) container.restart(cause);
    }
  }

  /** Restarts the containers that are on the pod network. Resolves once their present runs have ended. */
  async restartMembers(cause: string): Promise<void> {
    const { state, node } = this.#pod;
    const restart = async (container: ContainerWorker): Promise<void> => {
      const { instance } = container;
      // A run that has only just been adopted is not supervised yet, and misses the first call.
      while (instance && container.instance === instance && !node.signal.aborted) {
        container.restart(cause);
        if (await settlesWithin(RESTART_REPEAT_MS, instance.exited)) return;
      }
    };
    await Promise.all(this.all.filter(({ spec }) => state.network.members.includes(spec.name)).map(restart));
  }

  #isSidecar(container: ContainerWorker): boolean {
    return this.init.includes(container) && isSidecar(container.spec);
  }
}
