import { expect, test } from 'vitest';
import { whyHostIsRefused } from './hosts.ts';

test('the nearest Domain decides who may use a host name', () => {
  const specs = { 'a.test': { owner: 'a', delegates: ['b'] }, 'open.a.test': { owner: 'a', delegates: ['*'] } };
  const domains = new Map(Object.entries(specs).map(([name, spec]) => [name, { metadata: { name }, spec }]));
  const may = (namespace: string, host: string, needsDomain = false) =>
    whyHostIsRefused(host, false, { namespace, domains, needsDomain, rivalFor: () => undefined }) === undefined;
  expect([may('a', 'a.test'), may('b', 'x.a.test'), may('c', 'x.open.a.test'), may('c', 'xa.test')]).not.toContain(
    false,
  );
  expect([may('c', 'a.test'), may('c', 'x.y.a.test'), may('c', 'xa.test', true)]).not.toContain(true);
});
