import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { type TransferEndpoint, TransferEndpointSchema } from '../../../../../gen/berth/v1/volume_pb.ts';
import { readIfPresent, writePrivateFile } from '../../../../../libs/basics/files/private-files.ts';
import type { Logger } from '../../../../../libs/basics/process/logger.ts';
import { parseSaved } from '../../copies/records.ts';
import { KEEP_ALIVE } from './routes.ts';
import { createTransferKeys, newPrivateKey, type TransferKeys } from './secure.ts';

const CONNECTIONS_MAX = 1024;

export interface ListenerOptions {
  /** The node's. */
  readonly folder: string;
  readonly address: string;
  /** 0 takes the port that it had last time if that is free, and else any. */
  readonly port: number;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

interface SavedEndpoint {
  readonly privateKey: string;
  readonly port: number;
}

const isValid = ({ privateKey, port }: Partial<SavedEndpoint>): boolean =>
  typeof privateKey === 'string' && typeof port === 'number';

/** Listens for other agents. The key and the port outlast a restart, so peers need no control plane to find it again. */
export async function listenForAgents(
  { folder, address, port: givenPort, log, signal }: ListenerOptions,
  onConnection: (socket: Socket) => void,
): Promise<{ keys: TransferKeys; endpoint: TransferEndpoint }> {
  const file = join(folder, 'transfer.json');
  const bytes = await readIfPresent(file);
  const saved = bytes && parseSaved(bytes, file, isValid);
  const privateKey = saved?.privateKey ?? newPrivateKey();
  const keys = createTransferKeys(privateKey);

  async function listen(port: number): Promise<number> {
    const server = createServer(KEEP_ALIVE, onConnection);
    server.maxConnections = CONNECTIONS_MAX;
    await once(server.listen({ host: address, port, signal }), 'listening');
    server.on('error', (err) => log.warn({ err }, 'connection from another agent not accepted'));
    return (server.address() as AddressInfo).port;
  }

  const listening = givenPort || !saved?.port ? listen(givenPort) : listen(saved.port).catch(() => listen(0));
  const port = await listening.catch((err) => {
    log.warn({ err }, 'not listening for other agents, so this node dials them or goes through api');
    return 0;
  });
  if (port !== saved?.port) {
    // A full disk must not keep the agent from its pods.
    await writePrivateFile(file, JSON.stringify({ privateKey, port })).catch((err) =>
      log.warn({ err }, 'transfer key and port not saved, so they change when the agent restarts'),
    );
  }
  return { keys, endpoint: create(TransferEndpointSchema, { address, port, publicKey: keys.publicKey }) };
}
