// The routers on machines without a node, as the Network's status lists them.

import { create } from '@bufbuild/protobuf';
import { type Network, NetworkStatusSchema, type OutsideRouter } from '../../../gen/berth/v1/pod_network_pb.ts';

const HOUR_MS = 3_600_000;

export const OUTSIDE_ROUTERS_MAX = 64;
export const ADDRESSES_PER_ROUTER_MAX = 4;
/** A router announces itself this often. Most of those calls write nothing. */
export const ANNOUNCE_PERIOD_MS = HOUR_MS;

const isWithin = (ms: number, { lastSeen }: OutsideRouter, nowMs: number): boolean => nowMs - Date.parse(lastSeen) < ms;

export const isExpired = (router: OutsideRouter, nowMs: number): boolean => !isWithin(24 * HOUR_MS, router, nowMs);
export const needsRenewal = (router: OutsideRouter, nowMs: number): boolean => !isWithin(6 * HOUR_MS, router, nowMs);

export function withOutsideRouters(network: Network, outsideRouters: OutsideRouter[]): Network {
  return { ...network, status: { ...(network.status ?? create(NetworkStatusSchema)), outsideRouters } };
}
