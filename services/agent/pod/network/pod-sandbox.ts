import assert from 'node:assert';
import {
  type PodSetup,
  type Runtime,
  runtimeNameOf,
  type Sandbox,
  StartError,
  type StartOptions,
} from '../../runtimes/runtime.ts';
import { setNetworkSysctls } from '../../runtimes/sysctls.ts';
import type { PodContext } from '../pod-context.ts';
import { containersInSandbox } from './addresses.ts';

interface PodSandboxOptions extends Pick<PodContext, 'node' | 'state' | 'identity' | 'changed'> {
  /** Resolves once the runs that are in the sandbox now have ended. */
  restartMembers(cause: string): Promise<void>;
  onExit(): void;
}

/**
 * A pod's sandbox, from whichever runtime holds it. On the pod network a new one is made only once nothing runs in the old
 * one, so the pod's containers are all in the one that its state names. Call one method at a time.
 */
export class PodSandbox {
  readonly #pod: PodSandboxOptions;
  #attached: Sandbox | undefined;

  constructor(pod: PodSandboxOptions) {
    this.#pod = pod;
  }

  /** The one that is linked to the pod network, while it runs. */
  get attached(): Sandbox | undefined {
    return this.#attached;
  }

  /** Host processes enter the engine's sandbox if the pod has one, so that all share localhost. */
  get #runtime(): Runtime {
    const hasImage = containersInSandbox(this.#pod.state).some((each) => runtimeNameOf(each) === 'container');
    const runtime = this.#pod.node.runtimes.get(hasImage ? 'container' : 'process');
    if (runtime) return runtime;
    throw new StartError(
      'RuntimeUnavailable',
      "a container holds the pod's network, and the node has no engine running",
    );
  }

  /** Undefined unless it runs. Whatever was left in one that has ended is restarted. */
  async find(): Promise<Sandbox | undefined> {
    const sandbox = await this.#runtime.findSandbox(this.#pod.identity);
    if (sandbox && sandbox.id === (this.#pod.state.network.sandboxId ?? sandbox.id)) return sandbox;
    this.#attached = undefined;
    await this.#pod.restartMembers("the pod's sandbox has ended");
    return sandbox;
  }

  async ensure(setup: PodSetup, options: StartOptions): Promise<Sandbox> {
    const found = setup.onPodNetwork ? await this.find() : undefined;
    return found ?? this.#runtime.ensureSandbox(setup, options);
  }

  /** Calls `link` with the sandbox's namespace, unless that is linked already. */
  async attach(sandbox: Sandbox, link: (namespacePath: string) => Promise<void>): Promise<void> {
    if (this.#attached?.id === sandbox.id) return;
    assert(sandbox.namespace, 'a sandbox on the pod network has a namespace');
    const { network } = this.#pod.state;
    const isReplacement = (network.sandboxId ?? sandbox.id) !== sandbox.id;
    network.sandboxId = sandbox.id;
    // With the old id on disk, the next agent would restart what runs in this one. The first id is saved with the first run.
    if (isReplacement) await this.#pod.changed();
    await link(sandbox.namespace.path);
    await setNetworkSysctls(this.#pod.state.pod.spec, sandbox.namespace);
    this.#attached = sandbox;
    void sandbox.exited.then(() => {
      if (this.#attached === sandbox) this.#attached = undefined;
      this.#pod.onExit();
    });
  }

  /** Ends it and what runs in it, which then starts again in a new one. */
  async replace(cause: string): Promise<void> {
    this.#attached = undefined;
    await this.#pod.restartMembers(cause);
    await this.#runtime.releasePod(this.#pod.identity);
  }
}
