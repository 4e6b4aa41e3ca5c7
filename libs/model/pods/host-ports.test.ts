import { expect, test } from 'vitest';
import { formatHostPort, HeldPorts, hostPortsClash } from './host-ports.ts';

const port = (hostIp: string, number = 80, protocol = '') => formatHostPort(number, { hostIp, protocol });

test.each([
  [port(''), port('0.0.0.0', 80, 'TCP'), true],
  [port(''), port('10.0.0.1'), true],
  [port('10.0.0.1'), port('10.0.0.1'), true],
  [port('::1'), port(''), true],
  [port('10.0.0.1'), port('10.0.0.2'), false],
  [port('10.0.0.1', 8080), port(''), false],
  [port('', 80, 'UDP'), port(''), false],
])('whether %s clashes with %s is %s, in either order, until it is released', (one, other, expected) => {
  for (const [first, second] of [
    [one, other],
    [other, one],
  ]) {
    const held = new HeldPorts();
    held.charge([first], 1);
    expect([held.clashWith(second), hostPortsClash(first, second)]).toEqual([expected, expected]);
    held.charge([first], -1);
    expect(held.clashWith(second)).toBe(false);
  }
});
