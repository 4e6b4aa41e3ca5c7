import { isDeepStrictEqual } from 'node:util';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { formatCidr } from '../../../libs/basics/net/ipv4.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { trimmedLines } from '../../../libs/basics/text/trim.ts';
import type { RouteChanges, RouteTable } from '../../../libs/model/routes/route-table.ts';
import type { Allocations } from './allocations.ts';
import { type DnsServer, startDnsServer } from './dns/server.ts';
import { enableForwarding } from './host/sysctls.ts';
import type { KernelState } from './links/kernel-state.ts';
import type { WantedLinks } from './links/link-plan.ts';
import { syncMachineLinks } from './links/machine-links.ts';
import { machinesOf, type Peer, vxlanPeersOf, wireguardPeersOf } from './links/peers.ts';
import type { MachineView } from './machine-view.ts';
import { createPodLinks, type PodLinks } from './pod-links.ts';
import { openRules } from './rules/rules.ts';
import { createSharedRun } from './shared-run.ts';

/** Everything that the machine's network is derived from, but for Services, policies and pods. */
export interface MachineConfig extends WantedLinks, Pick<MachineView, 'network' | 'router' | 'ownsForwarding'> {}

export interface DataPlaneOptions {
  readonly routes: RouteTable;
  readonly allocations: Allocations;
  readonly log: Logger;
  syncWireguard(peers: readonly Peer[]): Promise<void>;
  onProblems(): void;
}

/** The links, rules and DNS server of a machine whose network is set up. */
export interface DataPlane {
  readonly pods: PodLinks;
  view(): MachineView;
  /** The node's subnet, once its gateway, its routes and DNS have been set up. */
  subnetOf(node: string): string | undefined;
  /** Makes the kernel agree with the config. Fails if the rules are not in force. One call at a time. */
  apply(config: MachineConfig, kernel: KernelState): Promise<void>;
  routesChanged(changes: RouteChanges): void;
  problems(): string[];
  /** Leaves the kernel as it is. */
  close(): Promise<void>;
}

export function createDataPlane(first: MachineConfig, options: DataPlaneOptions): DataPlane {
  const { routes, allocations, log, syncWireguard, onProblems } = options;
  const scope = createScope();
  const rules = openRules({ log, onProblems });
  const problems = { links: [] as string[], pods: [] as string[], dns: [] as string[] };
  let { mtu } = first;
  let dns: (DnsServer & { readonly gateway: string }) | undefined;
  let maintenance: Promise<void> | undefined;
  let nodesChanged = false;
  let ready: MachineView['subnets'] = [];

  const pods: PodLinks = createPodLinks({
    allocations,
    view: () => view,
    mtu: () => mtu,
    commitPod(uid) {
      rules.podChanged(uid);
      return rules.commit();
    },
  });

  function viewOf(config: MachineConfig): MachineView {
    const { network, podRange, serviceRange, subnets, gateway, router, ownsForwarding, peers } = config;
    const overlay = {
      vxlanPeers: machinesOf(vxlanPeersOf(peers)),
      wireguardPeers: machinesOf(wireguardPeersOf(peers)),
    };
    const ranges = { podRange, serviceRange, subnets, gateway };
    return { routes, pods: pods.attached, network, ...ranges, ...overlay, router, ownsForwarding };
  }

  // The saved pods are in the first view, so the first commit replaces the table with one that is the same.
  let view = viewOf(first);
  rules.viewChanged(view);

  async function syncDns(): Promise<void> {
    const { gateway } = view;
    if (dns?.gateway === gateway) return;
    await dns?.close();
    dns = undefined;
    try {
      dns = { ...(await startDnsServer({ view: () => view, log })), gateway };
      problems.dns = [];
    } catch (error) {
      problems.dns = [`pods' DNS server cannot start: ${trimmedLines(messageOf(error))[0]}`];
    }
  }

  const syncLoopbacks = createSharedRun(async () => {
    const failures = scope.signal.aborted ? [] : await pods.sync();
    if (failures.length > 0) log.warn({ failures }, 'the rules inside a pod are out of date');
  });

  return {
    pods,
    view: () => view,
    subnetOf(node) {
      const local = ready.find((each) => each.node === node);
      return local && formatCidr(local.subnet);
    },
    async apply(config, kernel) {
      const next = viewOf(config);
      mtu = config.mtu;
      if (nodesChanged || !isDeepStrictEqual(next, view)) {
        nodesChanged = false;
        view = next;
        rules.viewChanged(view);
      }
      // No link is made, and nothing is forwarded, until the rules that guard them are in force.
      await rules.commit();
      maintenance ??= rules.run(scope.signal);
      problems.links = await syncMachineLinks(config, kernel, syncWireguard);
      enableForwarding();
      await syncDns();
      ready = config.subnets;
      problems.pods = await pods.sync(kernel);
    },
    routesChanged(changes) {
      nodesChanged ||= changes.network;
      dns?.routesChanged(changes);
      rules.routesChanged(changes);
      rules.commit().catch((err) => log.warn({ err }, "the pod network's rules are out of date"));
      if (changes.services) void syncLoopbacks();
    },
    problems: () => [...rules.problems(), ...Object.values(problems).flat()],
    async close() {
      scope.abort();
      await Promise.all([maintenance, syncLoopbacks(), dns?.close()]);
      await pods.idle();
      // A commit that is under way must not land after the table has been removed. Its failure has been logged.
      await rules.commit().catch(() => {});
    },
  };
}
