import { isDeepStrictEqual } from 'node:util';
import type { Container, ResourceRequirements } from '../../../../gen/berth/v1/container_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import {
  backoffMs,
  createDeferred,
  createScope,
  settlesWithin,
  sleep,
  untilAborted,
} from '../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import type { LocalContainer } from '../../node/local-node.ts';
import {
  type Exit,
  type Instance,
  KILLED,
  type Run,
  type Runtime,
  runtimeNameOf,
  StartError,
} from '../../runtimes/runtime.ts';
import { withProbesExpanded } from '../config/environment.ts';
import type { PodContext } from '../pod-context.ts';
import { type ContainerRecord, isSidecar, type PodFailure } from '../pod-state.ts';
import type { ContainerView } from '../pod-status.ts';
import { probeTargetOf } from '../probes/actions.ts';
import { type KillReason, watchHealth } from '../probes/run-health.ts';
import { prepareLaunch, renewPorts, resourcesOf } from './launch.ts';
import { crashesAfter, type RestartBackoff, restartDelayMs, restartsAfter } from './restart-policy.ts';
import { createGracePeriod, drainTraffic, type GracePeriod, graceMsOf, terminate } from './termination.ts';
import { readTerminationMessage } from './termination-message.ts';

/** What is missing, such as a Secret, often comes a moment later, and asking again is cheap. */
const START_RETRY = { firstMs: 100, maxMs: 5_000 };
const ADOPT_RETRY = { firstMs: 100, maxMs: 1_000 };
/** Files are stamped by a coarser clock than the one the agent reads. */
const CLOCK_SLACK_MS = 50;
/** The exit code that Kubernetes shows for a container that could not be started. */
const NOT_STARTED = 128;
/** The reason for a wait or an exit that a replicated volume's lease or failover has caused. */
const FENCED = 'VolumeFenced';
const NO_ENGINE = 'it has an image, and the node has neither Docker nor Podman running';

/** Keeps one container of a pod running, as its restart policy says. */
export class ContainerWorker implements ContainerView {
  readonly state: ContainerRecord;
  instance: Instance | undefined;
  waiting: PodFailure | undefined;
  probeFailure: string | undefined;
  resources: ResourceRequirements | undefined;
  resizeFailure: string | undefined;
  /** True while its runtime is unreachable, so that the container may be running unseen. */
  stateUnknown = false;

  readonly #pod: PodContext;
  readonly #initialSpec: Container;
  readonly #backoff: RestartBackoff;
  /** Aborts once no new run may start. */
  readonly #noMoreRuns: AbortController;
  readonly #unblocksNext = createDeferred();
  #probing: AbortController | undefined;
  #startingMark: string | undefined;
  #killCurrentRun: ((reason: KillReason | undefined) => unknown) | undefined;
  #finished: Promise<void> | undefined;
  readonly #resizes = createLimiter(1);
  /** Old runs, which are removed once the saved state no longer refers to them. */
  readonly #obsolete: number[] = [];

  constructor(pod: PodContext, spec: Container, state: ContainerRecord) {
    this.state = state;
    this.#pod = pod;
    this.#initialSpec = spec;
    this.#backoff = { firstMs: pod.node.settings.restartBackoff, maxMs: pod.node.settings.restartBackoffMax };
    this.#noMoreRuns = createScope(pod.node.signal);
  }

  /** Follows the pod's spec, whose resources may change. */
  get spec(): Container {
    const initial = this.#initialSpec;
    return containersOf(this.#pod.state.pod.spec).find(({ name }) => name === initial.name) ?? initial;
  }

  /** Of the run that is starting or has not been seen to end. */
  get mark(): string | undefined {
    return this.instance?.mark ?? this.#startingMark;
  }

  /** Resolves once the containers after this one may start: an init container has succeeded, or a sidecar started. */
  get unblocksNext(): Promise<void> {
    return this.#unblocksNext.promise;
  }

  /** Finds the run that an earlier agent left, if there is one. */
  async adopt(): Promise<void> {
    if (this.state.result) return;
    try {
      if (!this.#runtime && this.state.startedAtMs !== undefined) throw new Error(NO_ENGINE);
      this.instance = await this.#runtime?.adopt(this.#run(this.state.attempt));
      await this.#adoptUnsaved();
      if (this.instance) this.#pod.network.runAdopted();
      [this.stateUnknown, this.waiting] = [false, undefined];
      this.resize();
    } catch (error) {
      [this.instance, this.stateUnknown, this.state.ready] = [undefined, true, false];
      this.#setWaiting('RuntimeUnavailable', messageOf(error));
    }
  }

  /** Resolves once the container will not run again. It starts no sooner than `predecessors` resolves. */
  run(predecessors: Promise<unknown>): Promise<void> {
    this.#finished ??= this.#keepRunning(predecessors);
    return this.#finished;
  }

  /** Makes a container that has succeeded run once more. Call it before `run`. */
  runAgain(): void {
    const { state } = this;
    if (state.result?.code === 0)
      [state.last, state.result, state.attempt] = [state.result, undefined, state.attempt + 1];
  }

  /** From now on, an exit is not followed by a restart. */
  stopRestarting(): void {
    this.#noMoreRuns.abort();
    this.#probing?.abort();
  }

  /** Ends the run under way as a failed liveness probe would. */
  restart(message: string): void {
    this.#killCurrentRun?.({ message });
  }

  /** Marks the run as ended by Berth's own shutdown, so that the next agent runs it again. */
  interrupt(): void {
    this.state.interruptedAtMs ??= Date.now();
    this.stopRestarting();
  }

  async stop(grace: GracePeriod): Promise<void> {
    this.stopRestarting();
    // A start that was under way may still produce a run.
    while (this.#finished && !this.instance && !(await settlesWithin(50, this.#finished)));
    await terminate(this.#pod, this, grace);
    await this.#finished;
  }

  /** Brings the running container's limits in line with the spec. */
  resize(): void {
    void this.#resizes(async () => {
      const { instance, spec } = this;
      if (!instance || (isDeepStrictEqual(spec.resources, this.resources) && !this.resizeFailure)) return;
      try {
        await instance.resize(resourcesOf(spec));
        [this.resources, this.resizeFailure] = [spec.resources, undefined];
      } catch (error) {
        this.resizeFailure = `${spec.name} cannot be resized while it runs: ${messageOf(error)}`;
      }
      void this.#pod.changed();
    });
  }

  lookUp(): LocalContainer {
    const { state, instance } = this;
    const latest = instance || state.result ? state.attempt : state.last?.attempt;
    return {
      name: this.spec.name,
      runtime: this.#runtime,
      instance,
      run: latest === undefined ? undefined : this.#run(latest),
      previousRun: state.last && this.#run(state.last.attempt),
    };
  }

  get #runtime(): Runtime | undefined {
    return this.#pod.node.runtimes.get(runtimeNameOf(this.#initialSpec));
  }

  #run(attempt: number): Run {
    return { pod: this.#pod.identity, container: this.#initialSpec.name, attempt };
  }

  /** An agent that could not save went on restarting the container, so the run under way may be a later one. */
  async #adoptUnsaved(): Promise<void> {
    const { state } = this;
    while (this.instance) {
      const later = await this.#runtime?.adopt(this.#run(state.attempt + 1));
      if (later === undefined) return;
      const { attempt, restarts } = state;
      Object.assign(state, { attempt: attempt + 1, restarts: restarts + 1, started: false, ready: false });
      [this.instance, state.startedAtMs] = [later, later.startedAtMs];
    }
  }

  /** Finds out what became of the run that an earlier agent left. False if Berth shuts down before that is known. */
  async #takeOver(): Promise<boolean> {
    const { state } = this;
    const { node, log } = this.#pod;
    // Until then the container is neither started again nor reported stopped: either could leave two copies running.
    for (let failures = 1; this.stateUnknown; failures++) {
      if (node.signal.aborted || (this.#noMoreRuns.signal.aborted && state.interruptedAtMs !== undefined)) return false;
      await sleep(backoffMs(failures, ADOPT_RETRY), node.signal);
      await this.adopt();
    }
    if (!this.instance && state.startedAtMs !== undefined) {
      const message = 'its runtime no longer knows the container';
      await this.#record({ code: KILLED, reason: 'ContainerStatusUnknown', message, finishedAtMs: Date.now() });
    }
    // The last agent died while it was stopping this run.
    if (this.instance && state.interruptedAtMs !== undefined && !this.#noMoreRuns.signal.aborted) {
      this.instance.stop(graceMsOf(this.#pod.state.pod)).catch((err) => log.warn({ err }, 'run not stopped'));
    }
    return true;
  }

  async #keepRunning(predecessors: Promise<unknown>): Promise<void> {
    const { state } = this;
    if (!(await this.#takeOver())) return;
    const mayStart = Promise.race([predecessors, untilAborted(this.#noMoreRuns.signal)]);
    while (state.result === undefined) {
      if (this.instance === undefined) {
        await this.#waitOutBackoff();
        await mayStart;
        const refusal = await this.#startWithRetries();
        if (refusal) {
          await this.#recordRefusal(refusal);
          continue;
        }
      }
      if (this.instance === undefined) return;
      const ended = await this.#supervise(this.instance);
      if (ended === undefined) return;
      await this.#record(ended.exit, ended.killReason, await this.#terminationMessage(ended.exit));
    }
    if (state.result.code === 0) this.#unblocksNext.resolve();
  }

  async #waitOutBackoff(): Promise<void> {
    const { crashes, last } = this.state;
    const delayMs = restartDelayMs(crashes, this.#backoff);
    const leftMs = Math.min(delayMs, (last?.finishedAtMs ?? 0) + delayMs - Date.now());
    if (leftMs <= 0 || this.#noMoreRuns.signal.aborted) return;
    const how = last?.reason === 'StartError' ? last.message : `exited with code ${last?.code}`;
    this.#setWaiting('CrashLoopBackOff', `${how}; restarting after ${delayMs / 1000} s`);
    await sleep(leftMs, this.#noMoreRuns.signal);
  }

  #setWaiting(reason: string, message: string): void {
    this.waiting = { reason, message };
    void this.#pod.changed();
  }

  /**
   * Tries until the container has started, the pod fails or no new run may start. A pod that runs to completion has to
   * end, so for such a pod a refusal to run the container is returned instead of retried.
   */
  async #startWithRetries(): Promise<StartError | undefined> {
    const { signal } = this.#noMoreRuns;
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await this.#launch(signal);
        break;
      } catch (error) {
        if (signal.aborted) break;
        const known = error instanceof StartError ? error : undefined;
        if (known?.refused && ['Never', 'OnFailure'].includes(this.#pod.state.pod.spec.restartPolicy)) return known;
        const reason = known?.reason ?? 'CreateContainerError';
        const message = messageOf(error);
        if (known?.final) {
          this.#pod.fail({ reason, message: `${this.spec.name}: ${message}` });
          break;
        }
        const pulling = reason === 'ErrImagePull';
        this.#setWaiting(pulling && failures > 1 ? 'ImagePullBackOff' : reason, message);
        await sleep(backoffMs(failures, pulling ? this.#backoff : START_RETRY), signal);
      }
    }
    return undefined;
  }

  async #recordRefusal({ message }: StartError): Promise<void> {
    if (this.state.crashes > 0) this.state.restarts++;
    [this.waiting, this.state.interruptedAtMs] = [undefined, undefined];
    await this.#record({ code: NOT_STARTED, reason: 'StartError', message, finishedAtMs: Date.now() });
  }

  #checkLeases(): void {
    const { node, identity } = this.#pod;
    const refusal = node.disks?.context.leases.admitRun(identity.uid);
    if (refusal) throw new StartError(FENCED, refusal);
  }

  async #launch(signal: AbortSignal): Promise<void> {
    const { state, spec } = this;
    const runtime = this.#runtime;
    if (runtime === undefined) throw new StartError('RuntimeUnavailable', NO_ENGINE);
    this.#checkLeases();
    if (runtime.name === 'process' && state.attempt > 0) await renewPorts(this.#pod, spec);
    const options = { signal, onProgress: (reason: string, message: string) => this.#setWaiting(reason, message) };
    const launch = await prepareLaunch(this.#pod, spec, this.#run(state.attempt), runtime, options);
    if (signal.aborted) return;
    state.interruptedAtMs = undefined;
    const beforeRun = (mark: string): void => {
      this.#startingMark = mark;
      this.#checkLeases();
    };
    try {
      this.instance = await runtime.start(launch, { ...options, beforeRun });
    } finally {
      this.#startingMark = undefined;
    }
    if (this.#pod.network.hasLost(launch.sandbox)) this.instance.signal('SIGKILL').catch(() => {});
    [this.resources, this.resizeFailure] = [spec.resources, undefined];
    // The spec may have changed meanwhile.
    this.resize();
  }

  /** Undefined when the agent closes first. */
  async #supervise(instance: Instance): Promise<{ exit: Exit; killReason?: KillReason } | undefined> {
    const { state } = this;
    const spec = withProbesExpanded(this.spec, this.#pod.state.ports?.get(this.spec.name) ?? []);
    const { startedAtMs } = instance;
    if (state.startedAtMs === undefined && state.crashes > 0) state.restarts++;
    state.startedAtMs = startedAtMs;
    this.waiting = undefined;
    const running = createScope(this.#pod.node.signal);
    const probing = createScope(this.#noMoreRuns.signal);
    this.#probing = probing;
    let killReason: KillReason | undefined;

    const onChange = (probeFailure: string | undefined): void => {
      this.probeFailure = probeFailure;
      if (state.started && isSidecar(spec)) this.#unblocksNext.resolve();
      void this.#pod.changed();
    };
    const target = probeTargetOf(instance, {
      state: this.#pod.state,
      container: spec.name,
      host: this.#pod.node.address,
    });
    this.#killCurrentRun = (reason) => {
      if (reason === undefined || probing.signal.aborted) return;
      killReason = reason;
      probing.abort();
      return this.#killUnhealthy(reason, running.signal);
    };
    void watchHealth({ spec, state, target, startedAtMs, signal: probing.signal, onChange }).then(this.#killCurrentRun);
    void this.#pod.changed();

    const exit = await Promise.race([instance.exited, untilAborted(running.signal)]);
    probing.abort();
    running.abort();
    if (!exit || this.#pod.node.signal.aborted) return undefined;
    const fenced = exit.code !== 0 && this.#pod.node.disks?.context.leases.stopCauseOf(this.#pod.identity.uid);
    return fenced ? { exit: { ...exit, reason: FENCED }, killReason: { message: fenced } } : { exit, killReason };
  }

  /** Kills a run that failed a probe or a hook. */
  async #killUnhealthy({ message, graceSeconds }: KillReason, running: AbortSignal): Promise<void> {
    const wasReady = this.state.ready;
    const grace = createGracePeriod(running);
    grace.limitTo(graceSeconds === undefined ? graceMsOf(this.#pod.state.pod) : graceSeconds * 1000);
    this.#pod.log.warn({ container: this.spec.name, cause: message }, 'killing a container');
    [this.state.ready, this.probeFailure] = [false, message];
    void this.#pod.changed();
    if (wasReady) await drainTraffic(this.#pod, grace.remainingMs(), running);
    if (!running.aborted) await terminate(this.#pod, this, grace);
  }

  #terminationMessage(exit: Exit): Promise<string> {
    const sources = { spec: this.spec, exit, containers: this.#pod.state.containers.size, runtime: this.#runtime };
    return readTerminationMessage(this.#run(this.state.attempt), sources);
  }

  async #record(exit: Exit, killReason?: KillReason, terminationMessage?: string): Promise<void> {
    const { state, spec } = this;
    const { attempt, startedAtMs = exit.finishedAtMs, interruptedAtMs, last } = state;
    const message = [killReason?.message ?? exit.message, terminationMessage].filter(Boolean).join(': ') || undefined;
    const ended = { ...exit, message, attempt, startedAtMs };
    const interrupted = interruptedAtMs !== undefined && exit.finishedAtMs >= interruptedAtMs - CLOCK_SLACK_MS;
    // A pod that is only suspended still follows its restart policy, under the next agent.
    const goesOn = !this.#noMoreRuns.signal.aborted || interruptedAtMs !== undefined;
    let obsolete: number | undefined;
    if (interrupted) [obsolete, state.attempt, state.crashes] = [attempt, attempt + 1, 0];
    else if (goesOn && restartsAfter(this.#pod.state.pod.spec, spec, exit.code !== 0 || killReason !== undefined)) {
      [obsolete, state.attempt, state.last] = [last?.attempt, attempt + 1, ended];
      state.crashes = crashesAfter(state.crashes, exit.finishedAtMs - startedAtMs, this.#backoff);
    } else state.result = ended;
    Object.assign(state, { startedAtMs: undefined, started: false, ready: false });
    [this.instance, this.probeFailure] = [undefined, undefined];
    if (obsolete !== undefined) this.#obsolete.push(obsolete);
    if (!(await this.#pod.changed())) return;
    for (const old of this.#obsolete.splice(0)) {
      await this.#runtime?.remove(this.#run(old)).catch((err) => this.#pod.log.warn({ err }, 'old run not removed'));
    }
  }
}
