import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { IngressRouteSchema, ServiceRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { chooseBackend, compileHostRules } from './host-rules.ts';

const services = new Map(
  ['a', 'b', 'c', 'public'].map((name) => {
    const ports = [
      { name: 'metrics', port: 9090 },
      { name: 'http', port: 8080 },
    ];
    return [
      `default/${name}`,
      create(ServiceRouteSchema, { namespace: 'default', name, ports, outward: name === 'public' }),
    ];
  }),
);
const to = (name: string, port = { name: 'http' }) => ({ service: { name, port } });
const rule = (host: string, ...paths: [pathType: string, path: string, service: string][]) => ({
  host,
  http: { paths: paths.map(([pathType, path, service]) => ({ pathType, path, backend: to(service) })) },
});

/** The Service that a URL reaches, or the status it is refused with. Ingresses are given newest first. */
function route(url: string, specs = [], fromThisMachine = false) {
  const ingresses = specs.map((spec, index) =>
    create(IngressRouteSchema, { namespace: 'default', name: `i${index}`, creationTimestamp: `${9 - index}`, spec }),
  );
  const [, host, path] = /^([^/]*)(.*)$/.exec(url);
  const chosen = chooseBackend(
    { host, path, sees: ({ outward }) => outward || fromThisMachine },
    compileHostRules(ingresses),
    services,
  );
  return 'reason' in chosen ? chosen.status : `${chosen.service.slice('default/'.length)}:${chosen.port}`;
}

test.each([
  ['Prefix', '/', '/anything', true],
  ['Prefix', '/shop', '/shop', true],
  ['Prefix', '/shop', '/shop/', true],
  ['Prefix', '/shop/', '/shop', true],
  ['Prefix', '/shop', '/shop/cart', true],
  ['Prefix', '/shop', '/shopping', false],
  ['Prefix', '/shop', '/Shop', false],
  ['ImplementationSpecific', '/shop', '/shop/cart', true],
  ['Exact', '/shop', '/shop', true],
  ['Exact', '/shop', '/shop/', false],
  ['Exact', '/shop/', '/shop', false],
])('%s %s against %s matches: %s', (pathType, path, asked, matches) => {
  expect(route(`x.example${asked}`, [{ rules: [rule('x.example', [pathType, path, 'a'])] }])).toBe(
    matches ? 'a:8080' : 404,
  );
});

test('the longest path wins, then an exact one, then the older Ingress', () => {
  const specs = [
    { rules: [rule('x', ['Prefix', '/', 'c'], ['Prefix', '/api', 'b'], ['Exact', '/api', 'c'])] },
    { rules: [rule('x', ['Prefix', '/', 'a'])] },
  ];
  expect(['x/', 'x/api/v1', 'x/api'].map((url) => route(url, specs))).toEqual(['a:8080', 'b:8080', 'c:8080']);
});

test('a wildcard stands for one label, and yields to the host itself', () => {
  const specs = [{ rules: [rule('*.example', ['Prefix', '/', 'a']), rule('own.example', ['Prefix', '/', 'b'])] }];
  const urls = ['x.example/', 'own.example/', 'x.y.example/', 'example/'];
  expect(urls.map((url) => route(url, specs))).toEqual(['a:8080', 'b:8080', 404, 404]);
});

test("what no rule matches goes to the default backend, a host's own first", () => {
  const specs = [{ defaultBackend: to('b'), rules: [rule('x', ['Prefix', '/api', 'a'])] }, { defaultBackend: to('c') }];
  expect(['x/api', 'x/other', 'y/'].map((url) => route(url, specs))).toEqual(['a:8080', 'b:8080', 'c:8080']);
});

test("a ClusterIP Service's name answers only this machine", () => {
  expect([route('a.localhost/', [], true), route('a.localhost/'), route('public.localhost/')]).toEqual([
    'a:8080',
    404,
    'public:8080',
  ]);
});

test.each(['/open/../admin', '/open/%2E%2e/admin', '/open/..%2fadmin', '/open/..'])(
  '%s cannot leave its prefix',
  (path) => {
    expect(route(`x${path}`, [{ rules: [rule('x', ['Prefix', '/open', 'a'])] }])).toBe(400);
  },
);

test('where one backend has the whole site, it may read any path as it likes', () => {
  expect(route('x/files/a%2F..%2Fb', [{ rules: [rule('x', ['Prefix', '/', 'a'])] }])).toBe('a:8080');
  expect(route('x/a/../b', [{ rules: [rule('x', ['Prefix', '/', 'a'], ['Prefix', '/b', 'b'])] }])).toBe(400);
});

test('a backend that does not exist is unavailable', () => {
  expect(route('x/', [{ defaultBackend: to('missing') }])).toBe(503);
  expect(route('x/', [{ defaultBackend: to('a', { number: 1 }) }])).toBe(503);
});
