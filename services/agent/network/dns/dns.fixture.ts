import { create, toBinary } from '@bufbuild/protobuf';
import { EndpointSchema, ServiceRouteSchema } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import { parseCidr } from '../../../../libs/basics/net/ipv4.ts';
import { createRouteTable, routeKeys } from '../../../../libs/model/routes/route-table.ts';

const entry = (key, schema, fields) => ({ key, value: toBinary(schema, create(schema, fields)), deleted: false });

export function service(key, fields) {
  const [namespace, name] = key.split('/');
  return entry(routeKeys.service(key), ServiceRouteSchema, { namespace, name, ...fields });
}

export function endpoint(key, pod, dnsAddress, fields = {}) {
  return entry(routeKeys.endpoint(key, pod), EndpointSchema, { dnsAddress, ...fields });
}

const target = (address, port) => ({ protocol: 'TCP', servicePort: 5432, address, port });
const member = (name, address) =>
  endpoint('shop/db', name, address, { hostname: name, targets: [target(address, 6432)] });

/** `pods` gives each local pod's address its namespace. Only the namespace "acme" is a tenant's. */
export function viewOf(gateway, subnet, pods = {}) {
  const routes = createRouteTable();
  routes.apply(
    [
      service('shop/web', {
        clusterIp: '10.96.0.20',
        ports: [{ name: 'http', protocol: 'TCP', port: 80, routerPort: 20080 }],
        otherPorts: [{ name: 'stats', protocol: 'UDP', port: 8125 }],
      }),
      endpoint('shop/web', 'web-x', '10.244.1.9'),
      service('shop/db', { headless: true, ports: [{ name: 'sql', protocol: 'TCP', port: 5432, routerPort: 20432 }] }),
      member('db-0', '10.244.1.2'),
      endpoint('shop/db', 'db-1', '240.0.0.7', {
        hostname: 'db-1',
        targets: [target('192.0.2.2', 31000)],
        podPorts: [{ protocol: 'TCP', containerPort: 6432, hostPort: 31000 }],
      }),
      endpoint('shop/db', 'db-x', '10.244.1.3', { targets: [target('10.244.1.3', 7432)] }),
      service('shop/peers', { headless: true }),
      endpoint('shop/peers', 'db-0', '10.244.1.2'),
      service('shop/empty', { headless: true }),
      service('shop/many', { headless: true }),
      ...Array.from({ length: 100 }, (_, index) => endpoint('shop/many', `p${index}`, `10.244.2.${index}`)),
      service('shop/alias', { externalName: 'web.shop.svc.cluster.local.' }),
      service('shop/outside', { externalName: 'www.example' }),
      service('shop/loop', { externalName: 'loop.shop.svc.cluster.local' }),
      service('acme/app', { clusterIp: '10.96.0.30', ports: [{ protocol: 'TCP', port: 80, routerPort: 21080 }] }),
      service('acme/other', { externalName: 'web.shop.svc.cluster.local' }),
    ],
    true,
  );
  const podAt = ([address, namespace]) => [
    address,
    { uid: address, address, namespace, isTenant: namespace === 'acme' },
  ];
  return {
    routes,
    pods: new Map(Object.entries(pods).map(podAt)),
    podRange: parseCidr('10.244.0.0/16'),
    serviceRange: parseCidr('10.96.0.0/16'),
    subnets: [{ node: 'n1', address: gateway, subnet: parseCidr(subnet) }],
    gateway,
  };
}
