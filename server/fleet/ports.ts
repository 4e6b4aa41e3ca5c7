import { createServer } from 'node:net';
import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, errnoOf, invalid, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { type Listener, listen } from '../../libs/basics/net/listeners.ts';
import type { Ports } from '../../libs/transport/service/servers.ts';

/** Offsets from the API's port, so that one flag moves them all. */
const OFFSETS = { api: 0, nats: 22, natsRoutes: 23, etcd: 79, etcdPeers: 80 };
const PORT_MAX = 65_535;
/** The programs of a Berth that has just crashed take a moment to die. */
const RELEASE_WAIT = { tries: 20, pauseMs: 100 };

const occupy = (host: string, port: number): Promise<Listener> => listen(createServer, [host], port);

function cannotListen(host: string, port: number, { cause }: BerthError): BerthError {
  const reasons: Record<string, string> = {
    EADDRINUSE: `another program is using port ${port}; stop it, or move Berth's ports with --port`,
    EADDRNOTAVAIL: "it is not one of this machine's addresses",
  };
  const reason = reasons[errnoOf(cause) ?? ''] ?? messageOf(cause);
  return new BerthError('FailedPrecondition', `cannot listen on ${host}: ${reason}`, { cause });
}

/** If `apiPort` is 0, picks free ports. */
export async function choosePorts(host: string, apiPort: number): Promise<Ports> {
  if (apiPort + OFFSETS.etcdPeers > PORT_MAX) {
    invalid(`--port: a server needs the ${OFFSETS.etcdPeers} ports above it too`);
  }
  const ports = { ...OFFSETS };
  const held: Listener[] = [];
  for (const role of Object.keys(OFFSETS) as (keyof Ports)[]) {
    if (apiPort === 0) {
      const listener = await occupy(host, 0).catch((error) => Promise.reject(cannotListen(host, 0, error)));
      held.push(listener);
      ports[role] = listener.port;
    } else ports[role] += apiPort;
  }
  for (const listener of held) listener.close();
  return ports;
}

export async function checkFree(host: string, port: number): Promise<void> {
  for (let tries = 1; ; tries++) {
    const result = await occupy(host, port).catch((error: BerthError) => error);
    if ('close' in result) return result.close();
    if (errnoOf(result.cause) !== 'EADDRINUSE' || tries === RELEASE_WAIT.tries) throw cannotListen(host, port, result);
    await sleep(RELEASE_WAIT.pauseMs);
  }
}
