// Listens and dials for a test, inside one network namespace. Every server answers "<name> <the client's address>".
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';

const name = process.argv[2];
const flows = new Map();

async function listen({ protocol, port, host }) {
  if (protocol === 'UDP') {
    const socket = createSocket('udp4').bind(port, host);
    socket.on('message', (_, from) => socket.send(`${name} ${from.address}`, from.port, from.address));
    return void (await once(socket, 'listening'));
  }
  const server = createServer((client) => {
    client.on('error', () => {}).on('data', () => client.write(`${name} ${client.remoteAddress}`));
  });
  await once(server.listen(port, host), 'listening');
}

async function open({ protocol, host, port, from }) {
  if (protocol !== 'UDP') return connect({ host, port, localAddress: from }).on('error', () => {});
  const socket = createSocket('udp4').on('error', () => {});
  await once(socket.bind(0, from), 'listening');
  socket.connect(port, host);
  await once(socket, 'connect');
  return socket;
}

async function dial(request) {
  const { protocol, flow, timeoutMs } = request;
  let socket = flows.get(flow);
  try {
    socket ??= await open(request);
    if (flow) flows.set(flow, socket);
    if (socket.destroyed) return 'refused';
    const answered = once(socket, protocol === 'UDP' ? 'message' : 'data', { signal: AbortSignal.timeout(timeoutMs) });
    if (protocol === 'UDP') socket.send('?', (error) => error && socket.emit('error', error));
    else socket.write('?');
    return String((await answered)[0]);
  } catch (error) {
    return error.name === 'AbortError' ? 'silent' : 'refused';
  } finally {
    if (!flow) socket?.[protocol === 'UDP' ? 'close' : 'destroy']();
  }
}

process.on('message', ({ id, action, request }) =>
  ({ listen, dial })[action](request).then(
    (result) => process.send({ id, result }),
    (error) => process.send({ id, failure: error.message }),
  ),
);
process.on('disconnect', () => process.exit());
