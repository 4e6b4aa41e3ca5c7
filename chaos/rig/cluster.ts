import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { silentLogger } from '../../libs/basics/process/logger.ts';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { readOrCreateKeys } from '../../libs/transport/trust/keys.ts';
import { keepCertificateFiles } from '../../libs/transport/trust/renewal.ts';
import { ELECTED, type Role, SERVICES } from '../schedule.ts';
import { API_PORT, berthLaunchSpec, ETCD_PORT, etcdLaunchSpec, NATS_PORT, natsLaunchSpec } from './launch-specs.ts';
import { type LaunchSpec, Member, type MemberOptions } from './member.ts';
import { createNetwork, type Host, type Network } from './network.ts';
import { retryUntilAnswered, waitFor } from './wait.ts';

export const NODES = ['node-1', 'node-2', 'node-3'];
/** Their volumes are images in pools. They hold only the replicated volume, and no round's fault strikes them. */
export const POOL_NODES = ['pool-1', 'pool-2'];
/** Equal input gives equal placement, so two schedulers acting at once would go unnoticed unless they differed. */
const OTHER_STRATEGY = ['--placement-strategy', 'binpack'];
const DAY_MS = 86_400_000;

export interface ClusterOptions {
  readonly folder: string;
  readonly programs: { readonly berth: string; readonly etcd: string; readonly nats: string };
  readonly leaseMs: number;
  readonly hasPoolNodes: boolean;
  readonly onCrash: MemberOptions['onCrash'];
}

export interface Cluster {
  readonly network: Network;
  readonly members: readonly Member[];
  /** The agents of POOL_NODES, which are not among `members`. */
  readonly poolAgents: readonly Member[];
  /** One for each replica of `api`. */
  readonly clients: readonly BerthClient[];
  withRole(role: Role): Member[];
}

export const stateFolderOf = (folder: string, host: string): string => join(folder, 'state', host);

export function leaderAmong(members: readonly Member[]): Member | undefined {
  return members
    .filter(({ leadingSinceMs }) => leadingSinceMs !== undefined)
    .sort((left, right) => (right.leadingSinceMs ?? 0) - (left.leadingSinceMs ?? 0))[0];
}

export async function startAll(members: readonly Member[]): Promise<void> {
  for (const member of members) member.start();
  await Promise.all(members.map((member) => waitFor(`${member.name} to start`, () => member.isUp)));
}

/** Every process has a network namespace to itself. All of it is set up as in production: TLS, operator-mode NATS, joins. */
export async function startCluster(options: ClusterOptions): Promise<Cluster> {
  const { folder, programs, leaseMs, hasPoolNodes, onCrash } = options;
  const network = createNetwork();
  const members: Member[] = [];
  const withRole = (role: Role): Member[] => members.filter((member) => member.role === role);
  const hostsFor = (name: string, count: number): Host[] =>
    Array.from({ length: count }, (_, index) => network.addHost(`${name}-${index + 1}`));

  function add(role: Role, hosts: readonly Host[], specFor: (host: Host, stateFolder: string) => LaunchSpec): void {
    for (const [index, host] of hosts.entries()) {
      const stateFolder = stateFolderOf(folder, host.name);
      members.push(new Member({ role, number: index + 1, host, folder, onCrash, ...specFor(host, stateFolder) }));
    }
  }

  const home = join(folder, 'state', 'control-plane');
  const keys = await readOrCreateKeys(homeFiles.keys(home));
  const [etcds, natses] = [hostsFor('etcd', 3), hostsFor('nats', 3)];
  const tls = await keepCertificateFiles({
    authority: keys.authority,
    order: { commonName: 'server', names: [...etcds, ...natses].map(({ address }) => address), lifetimeMs: DAY_MS },
    folder: join(folder, 'state', 'certificates'),
    log: silentLogger,
  });
  add('etcd', etcds, (host, stateFolder) => etcdLaunchSpec(programs.etcd, { host, stateFolder, peers: etcds, tls }));
  add('nats', natses, (host, stateFolder) =>
    natsLaunchSpec(programs.nats, { host, stateFolder, peers: natses, tls }, keys),
  );
  await startAll(members);

  const controlPlane = {
    BERTH_HOME: home,
    BERTH_LEASE_TTL: `${leaseMs}ms`,
    BERTH_NATS: natses.map(({ address }) => `tls://${address}:${NATS_PORT}`).join(),
    BERTH_STORE: `etcds://${etcds.map(({ address }) => `${address}:${ETCD_PORT}`).join()}`,
  };
  for (const role of SERVICES) {
    add(role, hostsFor(role, 2), ({ name, address }) =>
      berthLaunchSpec(
        programs.berth,
        ['serve', role, '--host', address, ...(name === 'scheduler-offer-2' ? OTHER_STRATEGY : [])],
        controlPlane,
      ),
    );
  }
  await startAll(members);
  for (const role of ELECTED) await waitFor(`a leader of ${role}`, () => leaderAmong(withRole(role)) !== undefined);
  await waitFor("the administrator's token", () => existsSync(homeFiles.adminToken(home)));

  const clients = await Promise.all(
    withRole('api').map(({ host }) => connect({ home, address: `${host.address}:${API_PORT}`, ca: tls.authorityFile })),
  );
  const access = { case: 'join', value: { uses: NODES.length + POOL_NODES.length } } as const;
  const { token } = await retryUntilAnswered(clients, 'a join token', ({ channel }) =>
    createClient(TokenService, channel).createToken({ subject: 'nodes', access, lifetimeSeconds: 3_600 }),
  );
  const agentSpec = ({ name }: Host, env: NodeJS.ProcessEnv = {}): LaunchSpec =>
    berthLaunchSpec(programs.berth, ['agent', '--join', token, '--node-name', name], {
      BERTH_HOME: stateFolderOf(folder, name),
      BERTH_POD_NETWORK: 'off',
      ...env,
    });
  add('agent', hostsFor('node', NODES.length), (host) => agentSpec(host));
  const poolAgents = hostsFor('pool', hasPoolNodes ? POOL_NODES.length : 0).map((host, index) => {
    const spec = agentSpec(host, { BERTH_VOLUME_IMAGES: 'auto' });
    return new Member({ role: 'agent', number: NODES.length + index + 1, host, folder, onCrash, ...spec });
  });
  await startAll([...members, ...poolAgents]);
  return { network, members, poolAgents, clients, withRole };
}
