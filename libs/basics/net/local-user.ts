import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { endianness } from 'node:os';
import { errnoOf } from '../errors/berth-error.ts';

const TABLES = ['/proc/net/tcp', '/proc/net/tcp6'];
const ESTABLISHED = '01';
const COLUMN = { local: 1, remote: 2, state: 3, user: 7, inode: 9 };

const hex = (value: number, digits: number): string => value.toString(16).toUpperCase().padStart(digits, '0');

/** How an address and port end in the kernel's tables. An IPv6 address is matched by its port alone. */
function suffixOf(address = '', port = 0): string {
  const bytes = /(\d+)\.(\d+)\.(\d+)\.(\d+)$/.exec(address)?.slice(1) ?? [];
  if (endianness() === 'LE') bytes.reverse();
  return `${bytes.map((byte) => hex(Number(byte), 2)).join('')}:${hex(port, 4)}`;
}

/**
 * The user whose process made a connection from this machine. The result is "unknown" if the client has already closed
 * its socket, which then has no owner, and "unsupported" on a system without /proc/net/tcp.
 */
export async function localUserOf(socket: Socket): Promise<number | 'unknown' | 'unsupported'> {
  const from = suffixOf(socket.remoteAddress, socket.remotePort);
  const to = suffixOf(socket.localAddress, socket.localPort);
  for (const path of TABLES) {
    const table = await readFile(path, 'latin1').catch((error) => (errnoOf(error) === 'ENOENT' ? undefined : ''));
    if (table === undefined && path === TABLES[0]) return 'unsupported';
    for (const line of table?.split('\n').filter((each) => each.includes(from)) ?? []) {
      const cells = line.trim().split(/\s+/);
      if (!cells[COLUMN.local]?.endsWith(from) || !cells[COLUMN.remote]?.endsWith(to)) continue;
      if (cells[COLUMN.state] === ESTABLISHED || cells[COLUMN.inode] !== '0') return Number(cells[COLUMN.user]);
    }
  }
  return 'unknown';
}
