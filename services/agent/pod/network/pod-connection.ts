import assert from 'node:assert';
import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { backoffMs, settlesWithin, untilAborted } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import type { NetworkPod, PodNetwork } from '../../network/node-network.ts';
import type { NetworkNamespace } from '../../runtimes/network-namespace.ts';
import {
  type PodSetup,
  type Runtime,
  runtimeNameOf,
  type Sandbox,
  StartError,
  type StartOptions,
} from '../../runtimes/runtime.ts';
import type { PodConfig } from '../config/pod-config.ts';
import type { PodContainers } from '../container/pod-containers.ts';
import type { ContainerNetwork, PodContext } from '../pod-context.ts';
import { onHostPorts } from '../pod-state.ts';
import { assignPorts, releasePorts } from '../ports.ts';
import { networkPortsOf, usesSandbox } from './addresses.ts';
import { chooseMode, nodeTakes } from './mode.ts';

/** A shorter wait is not shown, since each change of the status is a write to the store. */
const QUIET_WAIT_MS = 1_000;
const RETRY = { firstMs: 200, maxMs: 10_000 };

/** One pod's use of the network: its mode, its address and its sandbox. It changes them one step at a time. */
export class PodConnection implements ContainerNetwork {
  readonly #pod: Omit<PodContext, 'network'>;
  readonly #containers: () => PodContainers;
  readonly #serially = createLimiter(1);
  readonly #wakeup = createWakeup();
  /** The sandbox that is linked to the pod network, while it runs. */
  #attached: Sandbox | undefined;
  /** The sandbox that the pod's containers were last put in. */
  #lastSandboxId: string | undefined;
  /** The config with which this agent last reserved the pod's address. */
  #reservedWith: PodConfig | undefined;
  /** What the step under way waits for, if that is the node's network. */
  #waitingFor = '';

  constructor(pod: Omit<PodContext, 'network'>, containers: () => PodContainers) {
    this.#pod = pod;
    this.#containers = containers;
  }

  get namespace(): NetworkNamespace | undefined {
    return this.#attached?.namespace;
  }

  /** Call it once the containers are adopted. The choice of host ports is not flushed, so a crash may have lost it. */
  adopted(): void {
    if (this.#pod.state.network.mode === 'undecided' && this.#anyRuns()) this.#pod.state.network = onHostPorts();
  }

  async prepare(container: Container, setup: PodSetup, options: StartOptions): Promise<Sandbox | undefined> {
    const { signal, onProgress } = options;
    const work = this.#serially(() => this.#prepare(container, setup, options));
    const outcome = Promise.race([work, untilAborted(signal).then(() => Promise.reject(signal.reason))]);
    for (let shown = ''; !(await settlesWithin(QUIET_WAIT_MS, outcome)); shown = this.#waitingFor) {
      if (this.#waitingFor && this.#waitingFor !== shown)
        onProgress('NetworkNotReady', `waiting for ${this.#waitingFor}`);
    }
    return outcome;
  }

  hasLost(sandbox: Sandbox | undefined): boolean {
    return sandbox?.namespace !== undefined && sandbox.id !== this.#attached?.id;
  }

  labelsChanged(): void {
    if (this.#reservedWith) this.#pod.node.network?.update(this.#describe(this.#reservedWith));
  }

  /** The node's subnet may be another. */
  networkChanged(): void {
    this.#wakeup.notify();
  }

  /** Keeps what runs connected, until `signal` aborts: after adoption, a sandbox's death or a change of subnet. */
  async keepConnected(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted; ) {
      try {
        if (this.#anyRuns()) await this.#serially(() => this.#reconnect(signal));
        failures = 0;
      } catch (err) {
        if (!signal.aborted && failures++ === 0)
          this.#pod.log.warn({ err }, "a running pod's network not restored yet");
      }
      await this.#wakeup.wait(signal, failures > 0 ? backoffMs(failures, RETRY) : undefined);
    }
  }

  /** Call it once nothing of the pod runs. A pod that will run again keeps its address. */
  leave({ forGood }: { forGood: boolean }): Promise<void> {
    const { node, identity } = this.#pod;
    return this.#serially(async () => {
      [this.#attached, this.#reservedWith] = [undefined, undefined];
      await (forGood ? node.network?.release(identity.uid) : node.network?.detach(identity.uid));
    });
  }

  #anyRuns(): boolean {
    return this.#containers().all.some(({ instance, stateUnknown }) => instance ?? stateUnknown);
  }

  #inSandbox(): Container[] {
    const { state } = this.#pod;
    return containersOf(state.pod.spec).filter((container) => usesSandbox(state, container));
  }

  /** Host processes enter the engine's sandbox if the pod has one, so that all share localhost. */
  #sandboxRuntime(): Runtime {
    const hasImage = this.#inSandbox().some((container) => runtimeNameOf(container) === 'container');
    const runtime = this.#pod.node.runtimes.get(hasImage ? 'container' : 'process');
    if (runtime) return runtime;
    throw new StartError(
      'RuntimeUnavailable',
      "the pod's network is held by a container, and the node has no engine running",
    );
  }

  #describe(config: PodConfig): NetworkPod {
    const { state, identity } = this.#pod;
    const { uid, namespace, name } = identity;
    const { labels } = state.pod.metadata;
    const hasHostProcess = this.#inSandbox().some((container) => runtimeNameOf(container) === 'process');
    return {
      uid,
      namespace,
      name,
      labels,
      isTenant: config.tenantUser !== 0,
      hasHostProcess,
      ports: networkPortsOf(state),
    };
  }

  /** Does a step that may wait, or fail, because of the node's network. */
  async #onNetwork<Result>(waitingFor: string, step: (network: PodNetwork) => Promise<Result>): Promise<Result> {
    const { network } = this.#pod.node;
    if (network === undefined) throw new StartError('NetworkNotReady', 'the agent is not running');
    this.#waitingFor = waitingFor;
    try {
      return await step(network);
    } catch (cause) {
      throw cause instanceof StartError ? cause : new StartError('NetworkNotReady', messageOf(cause), { cause });
    } finally {
      this.#waitingFor = '';
    }
  }

  async #prepare(container: Container, setup: PodSetup, options: StartOptions): Promise<Sandbox | undefined> {
    const { state } = this.#pod;
    const { signal } = options;
    signal.throwIfAborted();
    if (state.network.mode === 'undecided') await this.#decide(setup.config, signal);
    if (state.network.mode === 'pod-network') await this.#reserve(setup.config, signal);
    else await this.#ensureClusterDns(setup.config, signal);
    if (!usesSandbox(state, container)) return undefined;
    const runtime = this.#sandboxRuntime();
    if (state.network.mode === 'host-ports') {
      const sandbox = await runtime.ensureSandbox(setup, options);
      state.network.address = sandbox.address;
      return sandbox;
    }
    const sandbox = (await this.#findOrRestartMembers(runtime)) ?? (await runtime.ensureSandbox(setup, options));
    await this.#attach(sandbox, setup.config, signal);
    return sandbox;
  }

  async #reconnect(signal: AbortSignal): Promise<void> {
    const { state, identity, config, changed } = this.#pod;
    if (state.network.mode === 'pod-network') {
      const known = this.#reservedWith ?? (await config());
      await this.#reserve(known, signal);
      const sandbox = this.#attached ?? (await this.#findOrRestartMembers(this.#sandboxRuntime()));
      if (sandbox) await this.#attach(sandbox, known, signal);
    } else if (this.#inSandbox().length > 0) {
      state.network.address = (await this.#sandboxRuntime().findSandbox(identity))?.address ?? state.network.address;
      await changed();
    } else if (this.#wantsClusterDns()) await this.#ensureClusterDns(await config(), signal);
  }

  async #decide(config: PodConfig, signal: AbortSignal): Promise<void> {
    const { node, state, identity } = this.#pod;
    this.#waitingFor = "the cluster's routes, which say whether this node has the pod network";
    const network = await chooseMode(node, state.pod, config, signal).finally(() => {
      this.#waitingFor = '';
    });
    if (network.mode === 'pod-network') {
      // Admission assigned the ports as for host ports, where a process's own PORT is one of the machine's.
      releasePorts(identity.uid);
      state.ports = await assignPorts(identity.uid, state.pod.spec, node.settings.podPorts, undefined, network.members);
    }
    state.network = network;
  }

  #wantsClusterDns(): boolean {
    return this.#pod.state.pod.spec.dnsPolicy === 'ClusterFirstWithHostNet' && this.#inSandbox().length === 0;
  }

  /** A pod on the machine's network may use the cluster's DNS. It holds an address only to keep the network set up. */
  async #ensureClusterDns(config: PodConfig, signal: AbortSignal): Promise<void> {
    const { node, state } = this.#pod;
    if (!this.#wantsClusterDns()) return;
    await this.#onNetwork("the cluster's DNS server", async (network) => {
      if (await nodeTakes(node, state.pod, signal)) await network.reserve(this.#describe(config), signal);
    });
  }

  async #reserve(config: PodConfig, signal: AbortSignal): Promise<void> {
    const { state, identity, changed } = this.#pod;
    const address = await this.#onNetwork('an address on the pod network', (network) =>
      network.reserve(this.#describe(config), signal),
    );
    const isNew = this.#reservedWith === undefined || address !== state.network.address;
    if (state.network.address !== undefined && state.network.address !== address) {
      this.#attached = undefined;
      await this.#containers().restartMembers('the node was given another subnet, and the pod another address');
      await this.#sandboxRuntime().releasePod(identity);
    }
    state.network.address = address;
    // Nothing starts before the mode is on disk, or the next agent would take the pod for one on host ports.
    if (isNew && !(await changed())) throw new StartError('NetworkNotReady', "the pod's address could not be saved");
    this.#reservedWith = config;
    // The labels may have changed while the address was awaited.
    this.labelsChanged();
  }

  /** A new sandbox is made only once nothing runs in the old one. So whatever runs is in the sandbox that is found. */
  async #findOrRestartMembers(runtime: Runtime): Promise<Sandbox | undefined> {
    const sandbox = await runtime.findSandbox(this.#pod.identity);
    if (sandbox && sandbox.id === (this.#lastSandboxId ?? sandbox.id)) return sandbox;
    this.#attached = undefined;
    await this.#containers().restartMembers("the pod's sandbox has ended");
    return sandbox;
  }

  async #attach(sandbox: Sandbox, { policyRevision }: PodConfig, signal: AbortSignal): Promise<void> {
    if (this.#attached?.id === sandbox.id) return;
    this.#lastSandboxId = sandbox.id;
    assert(sandbox.namespace, 'a sandbox on the pod network has a namespace');
    const options = { namespacePath: sandbox.namespace.path, policyRevision, signal };
    await this.#onNetwork("the pod's network policies to reach the node", (network) =>
      network.attach(this.#pod.identity.uid, options),
    );
    this.#attached = sandbox;
    void sandbox.exited.then(() => {
      if (this.#attached === sandbox) this.#attached = undefined;
      this.#wakeup.notify();
    });
  }
}
