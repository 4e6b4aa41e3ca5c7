import { join } from 'node:path';
import { writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { renderNatsConfig } from '../../libs/transport/bus/nats-config.ts';
import { addressOf } from '../../libs/transport/service/servers.ts';
import { keepCertificateFiles } from '../../libs/transport/trust/renewal.ts';
import type { ServerContext } from './context.ts';
import { type Supervised, supervise } from './supervisor.ts';

interface SupervisedNats {
  /** As `--nats` takes it. */
  readonly url: string;
  /** Rewrites the config for the next start. A new server dials the others itself, and a reload would drop nodes. */
  savePeers(): Promise<void>;
}

export async function startNats(context: ServerContext, program: string): Promise<SupervisedNats> {
  const { home, file, keys, lifetimeMs, log, teardown } = context;
  const server = file.state();
  const folder = join(home, 'nats');
  const configFile = join(folder, 'nats.conf');
  let nats: Supervised | undefined;
  const order = { commonName: 'berth-nats', names: [server.host], lifetimeMs };
  const reload = (): void => nats?.signal('SIGHUP');
  const tls = teardown.add(await keepCertificateFiles({ authority: keys.authority, order, folder, log, reload }));

  function writeConfig(): Promise<void> {
    const routes = file.state().peers.map((peer) => addressOf(peer, 'natsRoutes'));
    const cluster = server.ports.natsRoutes ? { listen: addressOf(server, 'natsRoutes'), routes } : undefined;
    return writePrivateFile(configFile, renderNatsConfig(keys, { listen: addressOf(server, 'nats'), tls, cluster }));
  }

  await writeConfig();
  context.signal.throwIfAborted();
  const args = (): string[] => ['--config', configFile];
  const logFile = join(folder, 'nats.log');
  nats = teardown.add(supervise({ name: 'nats-server', program, args, logFile, readyLine: /Server is ready/, log }));
  await nats.ready;
  return { url: `tls://${addressOf(server, 'nats')}`, savePeers: writeConfig };
}
