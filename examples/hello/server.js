import { createServer } from 'node:http';

const { GREETING = 'Hello', BERTH_RELEASE, PORT = 5000 } = process.env;

const server = createServer((_request, response) => {
  response.setHeader('content-type', 'text/plain; charset=utf-8');
  response.end(`${GREETING} from ${BERTH_RELEASE ?? 'your machine'}\n`);
});
server.listen(PORT, () => console.log(`listening on port ${PORT}`));
process.on('SIGTERM', () => server.close());
