import { lookup } from 'node:dns/promises';
import { isIPv4 } from 'node:net';
import { ApiRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { HTTP_ADDRESSES } from '../../../libs/model/apps/names.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import type { Publisher } from '../routes/publisher.ts';

const RESOLVE_PERIOD_MS = 30_000;
const ADDRESSES_PER_NAME_MAX = 16;

function endpointOf(text: string): { host: string; port: string } {
  const { hostname, port, protocol } = new URL(text);
  return { host: hostname, port: port || (protocol === 'https:' ? '443' : '80') };
}

/** Keeps the feed's "api" entry equal to where builds and slug fetches connect: the URLs that api's replicas have listed. */
export function publishApi(term: Term, { httpAddresses }: ControllerContext, write: Publisher['write']): void {
  const resolved = new Map<string, string[]>();
  const endpoints = () =>
    (httpAddresses.items.get(HTTP_ADDRESSES.key)?.urls ?? []).filter((url) => URL.canParse(url)).map(endpointOf);
  /** An IPv6 address is in brackets. */
  const names = (): string[] => endpoints().flatMap(({ host }) => (isIPv4(host) || host.startsWith('[') ? [] : host));

  function publish(): void {
    const all = endpoints().flatMap(({ host, port }) =>
      (isIPv4(host) ? [host] : (resolved.get(host) ?? [])).map((address) => `${address}:${port}`),
    );
    write(routeKeys.api, toBinary(ApiRouteSchema, { addresses: [...new Set(all)].sort() }));
  }

  // A look-up that fails is tried again, and leaves the name's last addresses in place.
  const lookups = createTaskQueue({
    log: term.log.child({ controller: 'api addresses' }),
    workers: 1,
    async handle(name) {
      if (!names().includes(name)) return void resolved.delete(name);
      const found = await lookup(name, { family: 4, all: true });
      resolved.set(
        name,
        found
          .map(({ address }) => address)
          .sort()
          .slice(0, ADDRESSES_PER_NAME_MAX),
      );
      publish();
      lookups.addAfter(name, RESOLVE_PERIOD_MS);
    },
  });

  function urlsChanged(): void {
    publish();
    for (const name of names()) lookups.add(name);
  }
  urlsChanged();
  httpAddresses.onChange(urlsChanged, term.signal);
  term.addRunnable('api addresses', lookups);
}
