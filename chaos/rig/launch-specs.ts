import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { packagePath } from '../../libs/basics/process/package-path.ts';
import { renderNatsConfig } from '../../libs/transport/bus/nats-config.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import type { CertificateFiles } from '../../libs/transport/trust/renewal.ts';
import type { ResourceAmounts } from '../history.ts';
import type { LaunchSpec } from './member.ts';
import type { Host } from './network.ts';

export const NODE_CAPACITY: ResourceAmounts = { milliCpu: 2_000, diskMib: 100 };
export const API_PORT = 7400;
export const ETCD_PORT = 2379;
export const NATS_PORT = 4222;
const ETCD_PEER_PORT = 2380;
const NATS_ROUTE_PORT = 6222;

/** Timeouts are shortened so that a round of a few seconds exercises what happens when they expire. */
const SETTINGS = {
  BERTH_LOG_LEVEL: 'info',
  BERTH_HEARTBEAT: '1s',
  BERTH_NODE_UNKNOWN_AFTER: '4s',
  BERTH_STOP_DELAY: '0',
  BERTH_VOLUME_RETRY: '1s',
  BERTH_RESTART_BACKOFF: '100ms',
  BERTH_RESTART_BACKOFF_MAX: '500ms',
  BERTH_NODE_CPU: `${NODE_CAPACITY.milliCpu}m`,
  BERTH_VOLUME_DIRECTORY: `default=:${NODE_CAPACITY.diskMib}Mi`,
  BERTH_VOLUME_IMAGES: 'off',
  // Cgroups and a container engine belong to the machine, and would outlive the run.
  BERTH_WITHOUT_HOST_FEATURE: 'cgroups',
  BERTH_CONTAINER_ENGINE: 'off',
};

interface ServerInfo {
  readonly host: Host;
  readonly stateFolder: string;
  readonly peers: readonly Host[];
  readonly tls: CertificateFiles;
}

export function etcdLaunchSpec(program: string, { host, stateFolder, peers, tls }: ServerInfo): LaunchSpec {
  const clientUrl = `https://${host.address}:${ETCD_PORT}`;
  const peerUrlOf = ({ address }: Host): string => `https://${address}:${ETCD_PEER_PORT}`;
  return {
    readyLine: /ready to serve client requests/,
    command: [
      program,
      `--name=${host.name}`,
      `--data-dir=${stateFolder}`,
      `--listen-client-urls=${clientUrl}`,
      `--advertise-client-urls=${clientUrl}`,
      `--listen-peer-urls=${peerUrlOf(host)}`,
      `--initial-advertise-peer-urls=${peerUrlOf(host)}`,
      `--initial-cluster=${peers.map((peer) => `${peer.name}=${peerUrlOf(peer)}`).join()}`,
      '--pre-vote',
      ...['--', '--peer-'].flatMap((side) => [
        `${side}cert-file=${tls.certificateFile}`,
        `${side}key-file=${tls.keyFile}`,
        `${side}trusted-ca-file=${tls.authorityFile}`,
        `${side}client-cert-auth`,
      ]),
    ],
  };
}

export function natsLaunchSpec(
  program: string,
  { host, stateFolder, peers, tls }: ServerInfo,
  keys: ClusterKeys,
): LaunchSpec {
  const routeOf = ({ address }: Host): string => `${address}:${NATS_ROUTE_PORT}`;
  const cluster = { listen: routeOf(host), routes: peers.map(routeOf) };
  const config = join(stateFolder, 'nats.conf');
  mkdirSync(stateFolder, { recursive: true });
  writeFileSync(config, renderNatsConfig(keys, { listen: `${host.address}:${NATS_PORT}`, tls, cluster }));
  return { readyLine: /Server is ready/, command: [program, '--config', config] };
}

export function berthLaunchSpec(program: string, args: readonly string[], env: NodeJS.ProcessEnv): LaunchSpec {
  const wallClock = pathToFileURL(packagePath('dist', 'chaos', 'rig', 'wall-clock.js'));
  return {
    readyLine: / has started/,
    command: [process.execPath, `--import=${wallClock}`, program, ...args],
    env: { ...SETTINGS, ...env },
  };
}
