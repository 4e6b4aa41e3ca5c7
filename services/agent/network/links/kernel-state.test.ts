import { expect, test } from 'vitest';
import { otherAddressesOf } from './kernel-state.ts';

test("a machine's other addresses leave out loopback, Berth's links and engines' bridges", () => {
  const byLink = {
    lo: ['127.0.0.1', '203.0.113.1'],
    eth0: ['192.0.2.1', '198.51.100.1'],
    berth0: ['10.244.1.1'],
    docker0: ['172.17.0.1'],
  };
  const links = new Map(Object.entries(byLink).map(([name, addresses]) => [name, { addresses }]));
  expect(otherAddressesOf('192.0.2.1', { links })).toEqual(['203.0.113.1', '198.51.100.1']);
});
