import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { refusalOf } from './admission.ts';
import { expand } from './config/environment.ts';
import { crashesAfter, restartDelayMs } from './container/restart-policy.ts';
import { portAddressOf } from './network/addresses.ts';
import { onHostPorts } from './pod-state.ts';
import { assignPorts, releasePorts } from './ports.ts';

const specOf = (...containers: object[]) => create(PodSpecSchema, { containers });

test.each([
  ['$(A)-$(A)', '$(B)-$(B)'],
  ['$$(A) $$$(A) $$', '$(A) $$(B) $'],
  ['$(MISSING) $() $(A $A $', '$(MISSING) $() $(A $A $'],
  ['$(constructor)', '$(constructor)'],
])('%s expands, once, to %s', (text, expanded) => {
  expect(expand(text, new Map(Object.entries({ A: '$(B)', B: 'b' })))).toBe(expanded);
});

test('restarts wait 0, 10, 20 … 300 s, and start over after ten good minutes', () => {
  const backoff = { firstMs: 10_000, maxMs: 300_000 };
  expect([1, 2, 3, 4, 5, 6, 7, 99].map((crashes) => restartDelayMs(crashes, backoff) / 1000)).toEqual([
    0, 10, 20, 40, 80, 160, 300, 300,
  ]);
  expect([599_999, 600_000].map((ranMs) => crashesAfter(5, ranMs, backoff))).toEqual([6, 1]);
});

test('three pods of 0.1 CPU fit in 300m, and a fourth or a second on one host port does not', () => {
  const room = new Map([['cpu', 300]]);
  const small = specOf({ resources: { requests: { cpu: '0.1' } } });
  const onPort = (protocol: string) => specOf({ ports: [{ hostPort: 8080, protocol }] });
  expect(refusalOf(small, [small, small], room)).toBeUndefined();
  expect(refusalOf(small, [small, small, small], room)?.reason).toBe('OutOfcpu');
  expect(refusalOf(onPort('UDP'), [onPort('TCP')], room)).toBeUndefined();
  expect(refusalOf(onPort('TCP'), [onPort('TCP')], room)?.message).toContain('8080/TCP');
});

test('every port gets its own host port, and is found by name or number', async () => {
  const spec = specOf(
    {
      name: 'web',
      ports: [
        { name: 'http', containerPort: 80 },
        { containerPort: 81, hostPort: 8081 },
      ],
    },
    { name: 'worker' },
    { name: 'boxed', image: 'box', livenessProbe: { tcpSocket: { port: '9000' } } },
  );
  const ports = await assignPorts('uid', spec, { first: 10_000, last: 19_999 });
  const [http, fixed, undeclared, probed] = [...ports.values()].flat().map(({ hostPort }) => hostPort);
  expect(new Set([http, fixed, undeclared, probed]).size).toBe(4);
  const hostPortOf = (port: string | number, name = '') =>
    portAddressOf({ ports, network: onHostPorts() }, 'node', port, { name })?.port;
  expect(['http', 80, '81', 9000, 'other'].map((port) => hostPortOf(port))).toEqual([
    http,
    http,
    8081,
    probed,
    undefined,
  ]);
  expect(['worker', 'web'].map((name) => hostPortOf(1234, name))).toEqual([undeclared, undefined]);

  await expect(assignPorts('late', specOf({ name: 'main' }), { first: http, last: http })).rejects.toThrow(
    'no host port is free',
  );
  releasePorts('uid');
});
