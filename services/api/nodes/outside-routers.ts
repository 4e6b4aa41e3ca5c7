import { isIPv4 } from 'node:net';
import { create } from '@bufbuild/protobuf';
import type { AnnounceRouterRequest } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { OutsideRouterSchema } from '../../../gen/berth/v1/pod_network_pb.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import {
  ADDRESSES_PER_ROUTER_MAX,
  needsRenewal,
  OUTSIDE_ROUTERS_MAX,
  withOutsideRouters,
} from '../../../libs/model/routes/outside-routers.ts';
import type { CallContext } from '../../../libs/transport/rpc/server.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Caller } from '../auth/credentials.ts';
import { mayDoAnything } from '../auth/roles.ts';

const isOnNetwork = (address: string): boolean => isIPv4(address) && !/^(0|127)\./.test(address);

/** Pods' ports are opened to these addresses, so a node's token speaks only for the one that it calls from. */
function addressesOf({ addresses }: AnnounceRouterRequest, { caller, peer = '' }: CallContext<Caller>): string[] {
  const counted = [...new Set(mayDoAnything(caller) ? addresses : [peer])].filter(isOnNetwork);
  if (counted.length > 0 && counted.length <= ADDRESSES_PER_ROUTER_MAX) return counted;
  throw new BerthError(
    'InvalidArgument',
    `a router needs 1 to ${ADDRESSES_PER_ROUTER_MAX} IPv4 addresses that nodes can see`,
  );
}

/** Writes only if the list would change, or an entry is getting old. A conflict fails the call, which the router repeats. */
export async function announceRouter(
  store: Store,
  request: AnnounceRouterRequest,
  call: CallContext<Caller>,
): Promise<{ addresses: string[] }> {
  const addresses = addressesOf(request, call);
  const network = (await store.getObject(kinds.Network, NETWORK_NAME)) ?? refuse('the cluster has no pod network');
  const listed = network.status?.outsideRouters ?? [];
  const others = listed.filter(({ address }) => !addresses.includes(address));
  const own = request.withdraw
    ? []
    : addresses.map((address) => create(OutsideRouterSchema, { address, lastSeen: timestamp() }));
  const next = [...others, ...own].sort((a, b) => (a.address < b.address ? -1 : 1));
  if (next.length > OUTSIDE_ROUTERS_MAX) {
    throw new BerthError(
      'ResourceExhausted',
      `at most ${OUTSIDE_ROUTERS_MAX} routers may be on machines without a node`,
    );
  }
  const isOld = listed.some((router) => addresses.includes(router.address) && needsRenewal(router, Date.now()));
  if (isOld || next.length !== listed.length) await store.write([putObject(withOutsideRouters(network, next))]);
  return { addresses };
}
