import { join, resolve } from 'node:path';
import { writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { joinHostPort } from '../../libs/basics/net/address.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { createLogger } from '../../libs/basics/process/logger.ts';
import { listSetting, type ValuesOf } from '../../libs/basics/process/settings.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import { type CertificateFiles, keepCertificateFiles } from '../../libs/transport/trust/renewal.ts';
import { openKeys } from '../bus-and-keys.ts';
import { stopRequested } from '../lifecycle/shutdown.ts';
import { processSettings } from '../settings.ts';

const NATS_PORTS = { clients: 4222, routes: 6222, monitor: 8222 };

/** NATS reads its certificate only when it is signalled, which a process in another container cannot do. */
const NATS_LAUNCHER = `# Becomes nats-server, and has it reload whenever its certificate or config changes.
cd "$(dirname "$0")" || exit
loaded=$(cat tls.crt nats.conf) || exit
while sleep 3 && kill -0 $$; do
  latest=$(cat tls.crt nats.conf)
  [ "$latest" = "$loaded" ] || kill -HUP $$
  loaded=$latest
done &
exec nats-server --config nats.conf "$@"
`;

const { tlsName, certificateLifetime, host, logLevel } = processSettings;

export const certificateSettings = {
  keys: processSettings.keys,
  tlsName: { ...tlsName, description: 'a name or address by which the server is reached' },
  certificateLifetime,
  logLevel,
};

export const natsSettings = {
  ...certificateSettings,
  host: { ...host, description: 'the address for NATS to listen on, or 0.0.0.0 for all' },
  natsPeer: { ...listSetting('each of several servers; it may be this one', 'host'), parse: tlsName.parse },
};

/** `berth provision`: keeps a certificate fresh in `folder` until the process is told to stop. */
export async function provideCertificate(
  server: string,
  folder: string,
  values: ValuesOf<typeof certificateSettings>,
  writeTheRest?: (keys: ClusterKeys, files: CertificateFiles) => Promise<void>,
): Promise<void> {
  const stop = stopRequested();
  const keys = await openKeys(homeOf(), values.keys);
  const names = [...new Set([...values.tlsName, 'localhost', '127.0.0.1'])];
  const files = await keepCertificateFiles({
    authority: keys.authority,
    order: { commonName: `berth-${server}`, names, lifetimeMs: values.certificateLifetime },
    log: createLogger({ level: values.logLevel }),
    folder: resolve(folder),
  });
  await writeTheRest?.(keys, files);
  console.log(`The files for ${server} are in ${folder}, and are renewed for as long as this runs.`);
  // Neither a signal handler nor the renewal's timer keeps a process alive.
  const alive = setInterval(() => {}, 2 ** 30);
  await stop;
  clearInterval(alive);
  await files.close();
}

export function provideNats(folder: string, values: ValuesOf<typeof natsSettings>): Promise<void> {
  const routes = values.natsPeer.map((peer) => joinHostPort(peer, NATS_PORTS.routes));
  return provideCertificate('nats', folder, values, async (keys, tls) => {
    const { renderNatsConfig } = await import('../../libs/transport/bus/nats-config.ts');
    const config = renderNatsConfig(keys, {
      listen: joinHostPort(values.host, NATS_PORTS.clients),
      monitor: joinHostPort('127.0.0.1', NATS_PORTS.monitor),
      cluster: routes.length > 0 ? { listen: joinHostPort(values.host, NATS_PORTS.routes), routes } : undefined,
      tls,
    });
    await writePrivateFile(join(folder, 'nats.conf'), config);
    // Last, so that its presence says that everything is there.
    await writePrivateFile(join(folder, 'start.sh'), NATS_LAUNCHER);
  });
}
