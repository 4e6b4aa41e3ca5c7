import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { settlesWithin } from '../../libs/basics/async/wait.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { addressOf, type ServerInfo } from '../../libs/transport/service/servers.ts';
import { type CertificateFiles, keepCertificateFiles } from '../../libs/transport/trust/renewal.ts';
import type { StoreSettings } from '../../services/storage/settings.ts';
import type { ServerContext } from './context.ts';
import { ETCD_NAME, etcdMembers } from './etcd-members.ts';
import { supervise } from './supervisor.ts';

/** The most that etcd recommends. It is only a limit, and reserves no disk space. */
const QUOTA_BYTES = 8 * 2 ** 30;
const QUORUM_WARNING_MS = 10_000;
const REMOVED_LINE = /the member has been permanently removed|removing self|removed self/;

export const etcdFolder = (home: string): string => join(home, 'etcd');
export const hasEtcdData = (home: string): boolean => existsSync(join(etcdFolder(home), 'data', 'member', 'wal'));
const peerUrlOf = (server: ServerInfo): string => `https://${addressOf(server, 'etcdPeers')}`;

interface SupervisedEtcd {
  readonly settings: StoreSettings;
  /** Resolves once this server is a voting member of an etcd that has a majority. */
  readonly ready: Promise<void>;
  removeMember(server: ServerInfo): Promise<void>;
}

/** etcd reads the files at each handshake, so a renewal needs no reload. */
function tlsFlags({ authorityFile, certificateFile, keyFile }: CertificateFiles): string[] {
  return ['--', '--peer-'].flatMap((side) => [
    `${side}cert-file=${certificateFile}`,
    `${side}key-file=${keyFile}`,
    `${side}trusted-ca-file=${authorityFile}`,
    `${side}client-cert-auth=true`,
  ]);
}

function memberFlags(server: ServerInfo, dataFolder: string): string[] {
  const clientUrl = `https://${addressOf(server, 'etcd')}`;
  return [
    `--name=${server.name}`,
    `--data-dir=${dataFolder}`,
    `--listen-client-urls=${clientUrl}`,
    `--advertise-client-urls=${clientUrl}`,
    `--listen-peer-urls=${peerUrlOf(server)}`,
    `--initial-advertise-peer-urls=${peerUrlOf(server)}`,
    '--max-txn-ops=4096',
    `--quota-backend-bytes=${QUOTA_BYTES}`,
    // etcd keeps this many writes in memory, and one of Berth's may be a megabyte.
    '--snapshot-count=10000',
    // With pre-vote, a member that returns from a partition does not depose the leader.
    '--pre-vote=true',
    '--logger=zap',
  ];
}

/** A peer checks a connection's source, which may be any of this machine's addresses, against the certificate. */
function addressesFor({ host }: ServerInfo): string[] {
  const others = Object.values(networkInterfaces()).flatMap((all = []) => all.map(({ address }) => address));
  return [...new Set([host, ...others])];
}

export async function startEtcd(
  context: ServerContext,
  { program, forceAlone }: { program: string; forceAlone: boolean },
): Promise<SupervisedEtcd> {
  const { home, file, keys, lifetimeMs, log, signal, teardown } = context;
  const server = file.state();
  const folder = etcdFolder(home);
  const dataFolder = join(folder, 'data');
  if (server.standing === 'member' && !hasEtcdData(home)) {
    refuse(
      `${dataFolder} is gone, and a member that has forgotten its votes must not return; run "berth server remove ` +
        `${server.name}" on another server and join again, or restore a backup into an empty home folder`,
    );
  }
  const order = { commonName: 'berth-etcd', names: [ETCD_NAME, ...addressesFor(server)], lifetimeMs };
  const files = teardown.add(await keepCertificateFiles({ authority: keys.authority, order, folder, log }));
  const membersVia = (servers: () => readonly ServerInfo[]) =>
    etcdMembers({ endpoints: () => servers().map((each) => addressOf(each, 'etcd')), files, signal });
  const others = membersVia(() => file.state().peers);

  // etcd reads these flags only while it has no data.
  let firstFlags = [`--initial-cluster=${server.name}=${peerUrlOf(server)}`];
  if (server.standing === 'joining' && !hasEtcdData(home)) {
    await rm(dataFolder, { recursive: true, force: true });
    const members = (await others.addLearner(peerUrlOf(server))).flatMap(({ ID, name, peerURLs }) =>
      peerURLs.map((url) => `${url === peerUrlOf(server) ? server.name : name || ID}=${url}`),
    );
    firstFlags = [`--initial-cluster=${members.join()}`, '--initial-cluster-state=existing'];
  }
  if (forceAlone) firstFlags.push('--force-new-cluster');

  signal.throwIfAborted();
  const etcd = teardown.add(
    supervise({
      name: 'etcd',
      program,
      args: () => [...memberFlags(server, dataFolder), ...tlsFlags(files), ...firstFlags],
      // Before 3.5, etcd starts on no other processor than x86-64 unless told to.
      env: process.arch === 'arm64' ? { ETCD_UNSUPPORTED_ARCH: 'arm64' } : {},
      logFile: join(folder, 'etcd.log'),
      readyLine: /serving client traffic securely/,
      onLine: (line) => REMOVED_LINE.test(line) && context.markRemoved(),
      log,
    }),
  );

  async function becomeVoter(): Promise<void> {
    if (!(await settlesWithin(QUORUM_WARNING_MS, etcd.ready))) {
      log.warn({ peers: server.peers.map(({ name }) => name) }, 'waiting for a majority of the servers to be up');
    }
    await etcd.ready;
    // Forcing again, at a later restart, would throw out the servers that have joined since.
    firstFlags = firstFlags.filter((flag) => flag !== '--force-new-cluster');
    if (server.standing === 'joining') await others.promote(peerUrlOf(server));
  }

  const own = membersVia(() => [server]);
  return {
    settings: { store: `etcds://${addressOf(server, 'etcd')}`, storeServerName: ETCD_NAME },
    ready: becomeVoter(),
    removeMember: (other) => own.remove(peerUrlOf(other)),
  };
}
