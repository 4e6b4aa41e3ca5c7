import { type AddressInfo, createServer, type Server } from 'node:net';
import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, errnoOf, messageOf } from '../../libs/basics/errors/berth-error.ts';
import type { Ports } from '../../libs/transport/service/servers.ts';

/** Offsets from the API's port, so that one flag moves them all. */
const OFFSETS = { api: 0, nats: 22, natsRoutes: 23, etcd: 79, etcdPeers: 80 };
const PORT_MAX = 65_535;
/** The programs of a Berth that has just crashed take a moment to die. */
const RELEASE_WAIT = { tries: 20, pauseMs: 100 };

function occupy(host: string, port: number): Promise<Server> {
  return new Promise((resolve, reject) => {
    const server = createServer((socket) => socket.destroy());
    server.once('error', reject).listen(port, host, () => resolve(server));
  });
}

const release = (server: Server): Promise<unknown> => new Promise((resolve) => server.close(resolve));

function cannotListen(host: string, port: number, cause: unknown): BerthError {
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
    throw new BerthError('InvalidArgument', `--port: a server needs the ${OFFSETS.etcdPeers} ports above it too`);
  }
  const ports = { ...OFFSETS };
  const held: Server[] = [];
  for (const role of Object.keys(OFFSETS) as (keyof Ports)[]) {
    if (apiPort === 0) {
      const server = await occupy(host, 0).catch((cause) => Promise.reject(cannotListen(host, 0, cause)));
      held.push(server);
      ports[role] = (server.address() as AddressInfo).port;
    } else ports[role] += apiPort;
  }
  await Promise.all(held.map(release));
  return ports;
}

export async function checkFree(host: string, port: number): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      return void (await release(await occupy(host, port)));
    } catch (cause) {
      if (errnoOf(cause) !== 'EADDRINUSE' || tries === RELEASE_WAIT.tries) throw cannotListen(host, port, cause);
      await sleep(RELEASE_WAIT.pauseMs);
    }
  }
}
