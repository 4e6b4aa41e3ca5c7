import { createServer } from 'node:http';
import { createBalancer } from '../../libs/model/routes/balancer.ts';
import { closing } from '../../test/support/services.ts';
import { testDialogues } from './dialogues.fixture.ts';
import { proxyHttp, SERVER_OPTIONS } from './http/http-proxy.ts';
import { createTraffic } from './http/traffic.ts';
import { createUpstream } from './http/upstream.ts';
import { listening } from './router.fixture.ts';

testDialogues(async (port) => {
  const server = proxyHttp(createServer(SERVER_OPTIONS), {
    choose: () => ({ service: 'default/web', port: 80 }),
    sees: () => true,
    admit: async () => 'internal',
    httpsPort: () => undefined,
    upstream: closing(
      createUpstream({ targetsOf: () => [{ host: '127.0.0.1', port }], sessionOf: () => undefined }, createBalancer()),
    ),
    traffic: createTraffic(),
  });
  return (await listening(server)).port;
});
