// Runs the DNS server in a machine's namespace, beside two resolvers on its loopback that answer with their own addresses.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { decode, encode } from 'dns-packet';
import { silentLogger } from '../../../dist/libs/basics/process/logger.js';
import { createRouteTable } from '../../../dist/libs/model/routes/route-table.js';
import { startDnsServer } from '../../../dist/services/agent/network/dns/server.js';

for (const data of ['127.0.0.53', '127.0.0.54']) {
  const socket = createSocket('udp4').on('message', (message, from) => {
    const { id, questions } = decode(message);
    const answers = questions.filter(({ type }) => type === 'A').map(({ name }) => ({ name, type: 'A', data }));
    socket.send(encode({ type: 'response', id, flags: 0x180, questions, answers }), from.port, from.address);
  });
  await once(socket.bind(53, data), 'listening');
}

const [{ entries, ...rest }] = await once(process, 'message');
const view = { ...rest, routes: createRouteTable() };
view.routes.apply(entries, true);
await startDnsServer({ view: () => view, log: silentLogger });
process.on('disconnect', () => process.exit()).send('listening');
