import fs from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { type BerthClient, connect } from '../../libs/client/client.ts';
import { silentLogger } from '../../libs/log/logger.ts';
import { homeFiles } from '../../libs/service/home.ts';
import { packagePath } from '../../libs/service/package-path.ts';
import { readOrCreateKeys } from '../../libs/trust/keys.ts';
import { keepCertificateFiles } from '../../libs/trust/renewal.ts';
import type { Room } from '../history.ts';
import { ELECTED, type Role, SERVICES } from '../schedule.ts';
import { Member, type MemberOptions } from './member.ts';
import { createNetwork, type Host, type Network } from './network.ts';
import { waitFor } from './wait.ts';

export const NODE_ROOM: Room = { milliCpu: 2_000, diskMib: 100 };
export const NODES = ['node-1', 'node-2', 'node-3'];

const DAY_MS = 86_400_000;
const SETTINGS = {
  BERTH_LOG_LEVEL: 'info',
  BERTH_HEARTBEAT: '1s',
  BERTH_NODE_UNKNOWN_AFTER: '4s',
  BERTH_STOP_DELAY: '0',
  BERTH_VOLUME_RETRY: '1s',
  BERTH_RESTART_BACKOFF: '100ms',
  BERTH_RESTART_BACKOFF_MAX: '500ms',
  BERTH_NODE_CPU: `${NODE_ROOM.milliCpu}m`,
  BERTH_VOLUME_DIRECTORY: `default=:${NODE_ROOM.diskMib}Mi`,
  // Loop devices, cgroups and a container engine belong to the machine, and would outlive the run.
  BERTH_VOLUME_IMAGES: 'off',
  BERTH_WITHOUT_HOST_FEATURE: 'cgroups',
  BERTH_CONTAINER_ENGINE: 'off',
};

export interface ClusterOptions {
  readonly folder: string;
  readonly programs: { readonly berth: string; readonly etcd: string; readonly nats: string };
  readonly leaseMs: number;
  readonly onCrash: MemberOptions['onCrash'];
}

export interface Cluster {
  readonly network: Network;
  readonly members: readonly Member[];
  /** One for each replica of `api`. */
  readonly clients: readonly BerthClient[];
  withRole(role: Role): Member[];
  /** Where a member keeps its files. */
  folderOf(member: Pick<Member, 'role' | 'number'>): string;
}

export function leaderAmong(members: readonly Member[]): Member | undefined {
  return members
    .filter(({ leadingSinceMs }) => leadingSinceMs !== undefined)
    .sort((left, right) => (right.leadingSinceMs ?? 0) - (left.leadingSinceMs ?? 0))[0];
}

export async function startAll(members: readonly Member[]): Promise<void> {
  for (const member of members) member.start();
  await Promise.all(members.map((member) => waitFor(`${member.name} to start`, () => member.isUp)));
}

/** Each process has a network namespace to itself, but for a node's router, which shares its agent's. */
export async function startCluster({ folder, programs, leaseMs, onCrash }: ClusterOptions): Promise<Cluster> {
  const network = createNetwork();
  const members: Member[] = [];
  const withRole = (role: Role): Member[] => members.filter((member) => member.role === role);
  const folderOf: Cluster['folderOf'] = ({ role, number }) => join(folder, 'state', `${role}-${number}`);
  const hostsFor = (name: string, count: number): Host[] =>
    Array.from({ length: count }, (_, index) => network.addHost(`${name}-${index + 1}`));
  const list = (hosts: readonly Host[], format: (host: Host) => string): string => hosts.map(format).join(',');

  type Recipe = Pick<MemberOptions, 'command' | 'env' | 'greeting'>;
  function add(role: Role, hosts: readonly Host[], recipe: (host: Host, own: string) => Recipe): void {
    for (const [index, host] of hosts.entries()) {
      const place = { role, number: index + 1 };
      members.push(new Member({ ...place, host, folder, onCrash, ...recipe(host, folderOf(place)) }));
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
  add('etcd', etcds, ({ name, address }, own) => ({
    greeting: /ready to serve client requests/,
    command: [
      programs.etcd,
      `--name=${name}`,
      `--data-dir=${own}`,
      `--listen-client-urls=https://${address}:2379`,
      `--advertise-client-urls=https://${address}:2379`,
      `--listen-peer-urls=https://${address}:2380`,
      `--initial-advertise-peer-urls=https://${address}:2380`,
      `--initial-cluster=${list(etcds, (each) => `${each.name}=https://${each.address}:2380`)}`,
      '--pre-vote',
      ...['--', '--peer-'].flatMap((side) => [
        `${side}cert-file=${tls.certificateFile}`,
        `${side}key-file=${tls.keyFile}`,
        `${side}trusted-ca-file=${tls.authorityFile}`,
        `${side}client-cert-auth`,
      ]),
    ],
  }));
  add('nats', natses, ({ address }) => ({
    greeting: /Server is ready/,
    command: [
      programs.nats,
      ...['--addr', address, '--cluster_name', 'berth', '--cluster', `nats://${address}:6222`],
      ...['--routes', list(natses, (each) => `nats://${each.address}:6222`)],
    ],
  }));
  await startAll(members);

  const berth = (host: Host, args: string[], env: NodeJS.ProcessEnv): Recipe => ({
    greeting: / has started/,
    command: [
      process.execPath,
      `--import=${pathToFileURL(packagePath('dist', 'chaos', 'rig', 'wall-clock.js'))}`,
      programs.berth,
      ...args,
    ],
    env: {
      ...SETTINGS,
      BERTH_HOST: host.address,
      BERTH_INSECURE: 'true',
      BERTH_NATS: list(natses, ({ address }) => `nats://${address}:4222`),
      BERTH_LEASE_TTL: `${leaseMs}ms`,
      ...env,
    },
  });
  const store = `etcds://${list(etcds, ({ address }) => `${address}:2379`)}`;
  for (const role of SERVICES)
    add(role, hostsFor(role, 2), (host) => berth(host, ['serve', role], { BERTH_HOME: home, BERTH_STORE: store }));
  await startAll(members);
  for (const role of ELECTED) await waitFor(`a leader of ${role}`, () => leaderAmong(withRole(role)) !== undefined);

  const apis = withRole('api').map(({ host }) => `${host.address}:7400`);
  await waitFor('token', () => fs.existsSync(join(home, 'admin.token')) && fs.existsSync(join(home, 'ca.crt')));
  const token = fs.readFileSync(join(home, 'admin.token'), 'utf8').trim();
  const clients = await Promise.all(apis.map((address) => connect({ home, address })));
  const nodes = hostsFor('node', NODES.length);
  const env = { BERTH_ADDRESS: apis.join(), BERTH_TOKEN: token, BERTH_CA: tls.authorityFile };
  add('agent', nodes, (host, own) =>
    berth(host, ['serve', 'agent', '--node-name', host.name], { ...env, BERTH_HOME: own }),
  );
  await startAll(members);
  return { network, members, clients, withRole, folderOf };
}
