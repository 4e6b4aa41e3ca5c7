import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { useCluster } from '../support/cluster.ts';

const cluster = useCluster();

const server = (name: string) => `
apiVersion: v1
kind: Pod
metadata: { name: ${name}, labels: { app: ${name} } }
spec:
  containers:
    - name: main
      command: [${JSON.stringify(process.execPath)}, -e, "http.createServer((_, r) => r.end('${name}')).listen(process.env.PORT)"]
---
apiVersion: v1
kind: Service
metadata: { name: ${name} }
spec: { type: NodePort, selector: { app: ${name} }, ports: [{ port: 80 }] }
---`;

const ingress = `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: { name: shop }
spec:
  rules:
    - host: "*.shop.example"
      http:
        paths:
          - { path: /, pathType: Prefix, backend: { service: { name: web, port: { number: 80 } } } }
          - { path: /api, pathType: Prefix, backend: { service: { name: api, port: { number: 80 } } } }`;

test('two Services on port 80 are reached by Ingress path and by their own ports', async () => {
  const { apply, berth, client, fetch } = cluster();
  await apply(server('web') + server('api') + ingress);
  await expect.poll(async () => (await fetch('eu.shop.example', '/api/cart')).body).toBe('api');
  await expect.poll(async () => (await fetch('eu.shop.example', '/apiary')).body).toBe('web');

  const { routerPort, nodePort } = (await client.get(kinds.Service, 'api', 'default')).spec.ports[0];
  for (const port of [routerPort, nodePort]) {
    await expect.poll(() => text(connect(port, '127.0.0.1').end('GET / HTTP/1.0\r\n\r\n'))).toMatch(/\r\n\r\napi$/);
  }

  await berth('delete', 'ingress', 'shop');
  await expect
    .poll(() => fetch('eu.shop.example'))
    .toMatchObject({ status: 404, body: expect.stringContaining('no such host') });
});
