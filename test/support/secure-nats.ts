import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type NatsConfigOptions, renderNatsConfig } from '../../libs/transport/bus/nats-config.ts';
import { issueCertificate } from '../../libs/transport/trust/authority.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import { freePort } from './ports.ts';
import { startProcess } from './processes.ts';
import { findOnPath, unpackProgram } from './programs.ts';
import type { Server } from './servers.ts';

export interface SecureNats extends Server {
  readonly port: number;
  /** Has it read its config again, as after a certificate is renewed. */
  reload(): Promise<void>;
}

/** A real server on loopback, with TLS and the cluster's operator. */
export async function startSecureNats(
  keys: ClusterKeys,
  options: { port?: number; cluster?: NatsConfigOptions['cluster'] } = {},
): Promise<SecureNats> {
  const { port = await freePort(), cluster } = options;
  const folder = await mkdtemp(join(tmpdir(), 'berth "nats" $x\\'));
  async function write(name: string, text: string): Promise<string> {
    await writeFile(join(folder, name), text);
    return join(folder, name);
  }
  const issued = await issueCertificate(keys.authority, {
    commonName: 'nats',
    names: ['127.0.0.1'],
    lifetimeMs: 3.6e6,
  });
  const tls = {
    certificateFile: await write('nats.crt', issued.certificate),
    keyFile: await write('nats.key', issued.key),
    authorityFile: await write('ca.crt', keys.authority.certificate),
  };
  const config = await write('nats.conf', renderNatsConfig(keys, { listen: `127.0.0.1:${port}`, tls, cluster }));
  const program = findOnPath('nats-server') ?? unpackProgram('nats-server', 'usr/sbin/nats-server');
  const server = startProcess(program, ['--config', config]);
  await server.waitFor(/Server is ready/);
  return {
    url: `tls://127.0.0.1:${port}`,
    port,
    async reload() {
      server.child.kill('SIGHUP');
      await server.waitFor(/Reloaded server configuration/);
    },
    async close() {
      await server.stop('SIGKILL');
      await rm(folder, { recursive: true, force: true });
    },
  };
}
