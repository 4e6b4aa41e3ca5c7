import {
  EndpointSchema,
  NetworkRouteSchema,
  NodeRouteSchema,
  ServiceRouteSchema,
  TenantRouteSchema,
} from '../../../gen/berth/internal/v1/routes_pb.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { createRouteTable } from './route-table.ts';

const SCHEMAS = {
  service: ServiceRouteSchema,
  endpoint: EndpointSchema,
  network: NetworkRouteSchema,
  node: NodeRouteSchema,
  tenant: TenantRouteSchema,
};

/** Stands for a RoutesCache. `set` takes entries by their keys in the feed, and deletes those that are undefined. */
export function routesWith(initial = {}) {
  const [table, listeners] = [createRouteTable(), []];
  function set(values) {
    const entries = Object.entries(values).map(([key, init]) => {
      const [type, namespace, name] = key.split('/');
      const value = SCHEMAS[type] ? toBinary(SCHEMAS[type], { namespace, name, ...init }) : new Uint8Array();
      return { key, value, revision: 1n, deleted: init === undefined };
    });
    const changes = table.apply(entries, false);
    for (const listener of listeners) listener(changes);
  }
  set(initial);
  return { table, set, onChange: (listener) => listeners.push(listener) };
}
