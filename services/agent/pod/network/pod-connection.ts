import assert from 'node:assert';
import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { backoffMs } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import type { NetworkPod, PodNetwork } from '../../network/node-network.ts';
import type { NetworkNamespace } from '../../runtimes/network-namespace.ts';
import { type PodSetup, runtimeNameOf, type Sandbox, StartError, type StartOptions } from '../../runtimes/runtime.ts';
import type { PodConfig } from '../config/pod-config.ts';
import type { PodContainers } from '../container/pod-containers.ts';
import type { ContainerNetwork, PodContext } from '../pod-context.ts';
import { onHostPorts } from '../pod-state.ts';
import { assignPorts, releasePorts } from '../ports.ts';
import { containersInSandbox, networkPortsOf, usesSandbox } from './addresses.ts';
import { chooseMode, nodeTakes } from './mode.ts';
import { createNetworkWait } from './network-wait.ts';
import { PodSandbox } from './pod-sandbox.ts';

const RETRY = { firstMs: 200, maxMs: 10_000 };

/** One pod's use of the network: its mode, its address and its link. It changes them one step at a time. */
export class PodConnection implements ContainerNetwork {
  readonly #pod: Omit<PodContext, 'network'>;
  readonly #containers: () => PodContainers;
  readonly #sandbox: PodSandbox;
  readonly #serially = createLimiter(1);
  readonly #wakeup = createWakeup();
  readonly #wait = createNetworkWait();
  /** The config with which this agent last reserved the pod's address. */
  #reservedWith: PodConfig | undefined;
  #addressOnDisk: string | undefined;

  constructor(pod: Omit<PodContext, 'network'>, containers: () => PodContainers) {
    this.#pod = pod;
    this.#containers = containers;
    this.#addressOnDisk = pod.state.network.address;
    this.#sandbox = new PodSandbox({
      ...pod,
      restartMembers: (cause) => containers().restartMembers(cause),
      onExit: this.#wakeup.notify,
    });
  }

  get namespace(): NetworkNamespace | undefined {
    return this.#sandbox.attached?.namespace;
  }

  runAdopted(): void {
    const { state } = this.#pod;
    if (state.network.mode !== 'undecided') return;
    // Only the choice of host ports is not flushed before a start, so only that can have been lost in a crash.
    state.network = onHostPorts();
    this.#wakeup.notify();
  }

  prepare(container: Container, setup: PodSetup, options: StartOptions): Promise<Sandbox | undefined> {
    const work = this.#serially(() => this.#prepare(container, setup, options));
    return this.#wait.showDuring(work, options);
  }

  hasLost(sandbox: Sandbox | undefined): boolean {
    return sandbox?.namespace !== undefined && sandbox.id !== this.#sandbox.attached?.id;
  }

  labelsChanged(): void {
    if (this.#reservedWith) this.#network.update(this.#describe(this.#reservedWith));
  }

  /** The node's subnet may be another. */
  networkChanged(): void {
    this.#wakeup.notify();
  }

  /**
   * Keeps what runs connected: after adoption, a sandbox's death or a change of subnet. Resolves once `signal` has aborted
   * and no step is under way.
   */
  async keepConnected(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted; ) {
      try {
        if (this.#containers().mayRun) await this.#serially(() => this.#reconnect(signal));
        failures = 0;
      } catch (err) {
        if (!signal.aborted && failures++ === 0)
          this.#pod.log.warn({ err }, "a running pod's network not restored yet");
      }
      await this.#wakeup.wait(signal, failures > 0 ? backoffMs(failures, RETRY) : undefined);
    }
    await this.#serially(async () => {});
  }

  /** Call it once nothing of the pod runs. A pod that will run again keeps its address. */
  async leave({ forGood }: { forGood: boolean }): Promise<void> {
    const { node, identity } = this.#pod;
    this.#reservedWith = undefined;
    await (forGood ? node.network?.release(identity.uid) : node.network?.detach(identity.uid));
  }

  get #network(): PodNetwork {
    const { network } = this.#pod.node;
    assert(network, 'a node that only stops its pods connects none');
    return network;
  }

  get #wantsClusterDns(): boolean {
    const { state } = this.#pod;
    return state.pod.spec.dnsPolicy === 'ClusterFirstWithHostNet' && containersInSandbox(state).length === 0;
  }

  #describe({ tenantUser }: PodConfig): NetworkPod {
    const { state, identity } = this.#pod;
    return {
      uid: identity.uid,
      namespace: identity.namespace,
      name: identity.name,
      labels: state.pod.metadata.labels,
      isTenant: tenantUser !== 0,
      hasHostProcess: containersInSandbox(state).some((container) => runtimeNameOf(container) === 'process'),
      ports: networkPortsOf(state),
    };
  }

  async #prepare(container: Container, setup: PodSetup, options: StartOptions): Promise<Sandbox | undefined> {
    const { state } = this.#pod;
    const [{ config }, { signal }] = [setup, options];
    signal.throwIfAborted();
    if (state.network.mode === 'undecided') await this.#decide(config, signal);
    if (setup.onPodNetwork) await this.#reserve(config, signal);
    else if (this.#wantsClusterDns) await this.#holdClusterDns(config, signal);
    if (!usesSandbox(state, container)) return undefined;
    const sandbox = await this.#sandbox.ensure(setup, options);
    if (setup.onPodNetwork) await this.#attach(sandbox, config, signal);
    else state.network.address = sandbox.address;
    return sandbox;
  }

  async #reconnect(signal: AbortSignal): Promise<void> {
    const { state, config, changed } = this.#pod;
    if (state.network.mode === 'pod-network') {
      const known = this.#reservedWith ?? (await config());
      await this.#reserve(known, signal);
      const sandbox = this.#sandbox.attached ?? (await this.#sandbox.find());
      if (sandbox) await this.#attach(sandbox, known, signal);
    } else if (containersInSandbox(state).length > 0) {
      // Version 0.1 did not save it.
      state.network.address ??= (await this.#sandbox.find())?.address;
      await changed();
    } else if (this.#wantsClusterDns) await this.#holdClusterDns(await config(), signal);
  }

  async #decide(config: PodConfig, signal: AbortSignal): Promise<void> {
    const { node, state, identity } = this.#pod;
    const awaited = "the cluster's routes, which say whether this node has the pod network";
    const network = await this.#wait.for(awaited, () => chooseMode(node, state.pod, config, signal));
    if (network.mode === 'pod-network') {
      // Admission assigned the ports as for host ports, where a process's own PORT is one of the machine's.
      releasePorts(identity.uid);
      state.ports = await assignPorts(identity.uid, state.pod.spec, node.settings.podPorts, undefined, network.members);
    }
    state.network = network;
  }

  /** A pod on the machine's network may use the cluster's DNS. It holds an address only to keep the network set up. */
  #holdClusterDns(config: PodConfig, signal: AbortSignal): Promise<void> {
    const { node, state } = this.#pod;
    return this.#wait.for("the cluster's DNS server", async () => {
      if (await nodeTakes(node, state.pod, signal)) await this.#network.reserve(this.#describe(config), signal);
    });
  }

  async #reserve(config: PodConfig, signal: AbortSignal): Promise<void> {
    const { state, changed } = this.#pod;
    const before = state.network.address;
    const address = await this.#wait.for('an address on the pod network', () =>
      this.#network.reserve(this.#describe(config), signal),
    );
    if (before !== undefined && before !== address) await this.#sandbox.replace('the pod was given another address');
    state.network.address = address;
    // Nothing starts before the mode is on disk, or the next agent would take the pod for one on host ports.
    if (address !== this.#addressOnDisk && !(await changed()))
      throw new StartError('NetworkNotReady', "the pod's address could not be saved");
    this.#addressOnDisk = address;
    this.#reservedWith = config;
    // The labels may have changed while the address was awaited.
    this.labelsChanged();
  }

  #attach(sandbox: Sandbox, { policyRevision }: PodConfig, signal: AbortSignal): Promise<void> {
    return this.#sandbox.attach(sandbox, (namespacePath) =>
      this.#wait.for("the pod's link, and its network policies", () =>
        this.#network.attach(this.#pod.identity.uid, { namespacePath, policyRevision, signal }),
      ),
    );
  }
}
