import { endianness } from 'node:os';
import { expect, test } from 'vitest';
import { formatCidr } from './ipv4.ts';
import { parseRoutedRanges } from './machine-routes.ts';

test.runIf(endianness() === 'LE')('routes are read from the kernel table, without the default ones', () => {
  const row = (link: string, destination: string, mask: string) =>
    `${link}\t${destination}\t00000000\t0001\t0\t0\t100\t${mask}\t0\t0\t0   `;
  const table = [
    'Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT',
    row('eth0', '00000000', '00000000'),
    row('tun0', '00000080', '00000080'),
    row('eth0', '0001A8C0', '00FFFFFF'),
    row('*', '0000C00A', '0000E0FF'),
    row('wg0', '0500000A', 'FFFFFFFF'),
  ];
  expect(parseRoutedRanges(table.join('\n')).map(formatCidr)).toEqual([
    '192.168.1.0/24',
    '10.192.0.0/11',
    '10.0.0.5/32',
  ]);
});
