import { pipeline } from 'node:stream/promises';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf } from '../../../../libs/model/resources/metadata.ts';
import { servicesOnly } from '../../../../libs/transport/service/service.ts';
import { bodyOf } from '../../transport/http/bodies.ts';
import { type Exchange, reply } from '../../transport/http/server.ts';
import { openRepository } from '../git/repository.ts';
import { advertiseRefs, serveFetch } from '../git/smart-http.ts';
import type { Platform } from '../platform.ts';
import { catchUpRepository } from './shared-refs.ts';

// What other replicas of api ask of this one. The answers come from its own disk, so no request goes round in a circle.

async function admit({ peers }: Platform, { token }: Exchange): Promise<void> {
  await servicesOnly({ serviceToken: peers.token })(token);
}

async function appOf(platform: Platform, exchange: Exchange): Promise<App> {
  await admit(platform, exchange);
  const { namespace = '', app: name = '' } = exchange.params;
  const app = await platform.store.getObject(kinds.App, keyOf({ namespace, name }));
  if (app === undefined) throw new BerthError('NotFound', 'there is no such app');
  return app;
}

export async function getCopy(platform: Platform, exchange: Exchange): Promise<void> {
  await admit(platform, exchange);
  const content = await (await platform.ownBlobs()).get(exchange.params.key ?? '');
  if (content === undefined) throw new BerthError('NotFound', 'this server has no copy');
  await pipeline(content, exchange.response.writeHead(200));
}

export async function putCopy(platform: Platform, exchange: Exchange): Promise<void> {
  await admit(platform, exchange);
  const body = bodyOf(exchange.request, { what: 'the copy', maxBytes: Number.POSITIVE_INFINITY });
  await (await platform.ownBlobs()).write(exchange.params.key ?? '', body);
  reply(exchange.response, 'stored');
}

export async function fetchCommits(platform: Platform, exchange: Exchange): Promise<void> {
  const repository = await openRepository(platform, await appOf(platform, exchange));
  await (exchange.request.method === 'GET' ? advertiseRefs : serveFetch)(exchange, repository);
}

export async function takeRefs(platform: Platform, exchange: Exchange): Promise<void> {
  if (!(await catchUpRepository(platform, await appOf(platform, exchange)))) refuse('it could not fetch the commits');
  reply(exchange.response, 'stored');
}
