// Serves and dials inside one network namespace, as host.ts asks. A failure ends it.
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

const POLL_MS = 2;
const WAIT_MAX_MS = 60_000;
/** Far more than a round trip. A SYN that was dropped would be sent again only after a second. */
const DIAL_TIMEOUT_MS = 100;

export interface Request {
  readonly host: string;
  readonly port: number;
  readonly durationMs?: number;
}

async function dial({ host, port }: Request, signal?: AbortSignal): Promise<Socket> {
  const socket = connect({ host, port, noDelay: true, signal });
  await once(socket, 'connect');
  return socket;
}

async function untilDial(request: Request, wanted: string): Promise<number> {
  const startMs = performance.now();
  while (performance.now() - startMs < WAIT_MAX_MS) {
    const outcome = await dial(request, AbortSignal.timeout(DIAL_TIMEOUT_MS)).then(
      (socket) => socket.destroy() && 'open',
      (error) => error.code,
    );
    if (outcome === wanted) return performance.now() - startMs;
    await sleep(POLL_MS);
  }
  throw new Error(`no dial ended as ${wanted}`);
}

/** Microseconds for each, one after another. */
async function timeEach({ durationMs = 0 }: Request, work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  let count = 0;
  for (; count === 0 || performance.now() - startMs < durationMs; count++) await work();
  return ((performance.now() - startMs) * 1000) / count;
}

function roundTrip(socket: Socket): Promise<unknown> {
  socket.write('.');
  return once(socket, 'data');
}

const actions = {
  async echo({ host, port }: Request): Promise<number> {
    const server = createServer({ noDelay: true }, (socket) => socket.on('error', () => {}).pipe(socket));
    await once(server.listen(port, host), 'listening');
    return port;
  },
  untilOpen: (request: Request) => untilDial(request, 'open'),
  untilRefused: (request: Request) => untilDial(request, 'ECONNREFUSED'),
  async roundTrips(request: Request): Promise<number> {
    const socket = await dial(request);
    return timeEach(request, () => roundTrip(socket)).finally(() => socket.destroy());
  },
  connections: (request: Request) =>
    timeEach(request, async () => {
      const socket = await dial(request);
      await roundTrip(socket);
      // A reset leaves no port in TIME_WAIT.
      socket.resetAndDestroy();
    }),
};

export type Action = keyof typeof actions;

process.on('message', async ({ action, request }: { action: Action; request: Request }) => {
  process.send?.(await actions[action](request));
});
