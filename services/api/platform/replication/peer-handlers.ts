import { pipeline } from 'node:stream/promises';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { servicesOnly } from '../../../../libs/transport/service/service.ts';
import { bodyOf } from '../../transport/http/bodies.ts';
import { type Exchange, reply } from '../../transport/http/server.ts';
import type { Platform } from '../context.ts';
import { readApp } from '../find-app.ts';
import { openRepository } from '../git/repository.ts';
import { advertiseRefs, serveFetch } from '../git/smart-http.ts';
import { catchUpRepository } from './shared-refs.ts';

// The HTTP handlers that other replicas of api call. Reads are served from the local disk alone, so requests never
// loop.

async function requirePeer({ peers }: Platform, { token }: Exchange): Promise<void> {
  await servicesOnly({ serviceToken: peers.token })(token);
}

async function appOf(platform: Platform, exchange: Exchange): Promise<App> {
  await requirePeer(platform, exchange);
  const app = await readApp(platform.store, exchange.params);
  if (app === undefined) throw new BerthError('NotFound', 'there is no such app');
  return app;
}

export async function getCopy(platform: Platform, exchange: Exchange): Promise<void> {
  await requirePeer(platform, exchange);
  const content = await (await platform.localBlobs()).get(exchange.params.key ?? '');
  if (content === undefined) throw new BerthError('NotFound', 'this server has no copy');
  await pipeline(content, exchange.response.writeHead(200));
}

export async function putCopy(platform: Platform, exchange: Exchange): Promise<void> {
  await requirePeer(platform, exchange);
  const body = bodyOf(exchange.request, { what: 'the copy', maxBytes: Number.POSITIVE_INFINITY });
  await (await platform.localBlobs()).write(exchange.params.key ?? '', body);
  reply(exchange.response, 'stored');
}

export async function serveCommits(platform: Platform, exchange: Exchange): Promise<void> {
  const repository = await openRepository(platform, await appOf(platform, exchange));
  await (exchange.request.method === 'GET' ? advertiseRefs : serveFetch)(exchange, repository);
}

export async function putRefs(platform: Platform, exchange: Exchange): Promise<void> {
  if (!(await catchUpRepository(platform, await appOf(platform, exchange)))) refuse('it could not fetch the commits');
  reply(exchange.response, 'stored');
}
