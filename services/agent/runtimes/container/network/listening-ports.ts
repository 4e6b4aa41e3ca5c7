import { readFile } from 'node:fs/promises';
import { text } from 'node:stream/consumers';
import type Docker from 'dockerode';
import type { Instance } from '../../runtime.ts';
import { isProcessOf } from '../local-process.ts';

const TABLES = ['net/tcp', 'net/tcp6'];
/** A row in the LISTEN state, with its address and port in hexadecimal. */
const LISTENING = /^ *\d+: (\w+):(\w+) \S+ 0A /gm;
/** 127.0.0.0/8, the same mapped into IPv6, and ::1, with each word in little-endian order. */
const LOOPBACK = /^((0{16}FFFF0000)?\w{6}7F|0{24}01000000)$/;

/**
 * The TCP ports on which a container listens beyond its loopback, by its kernel's socket tables. Undefined for a container
 * in a virtual machine whose image has no `cat`.
 */
export async function listeningPorts(
  container: Docker.ContainerInspectInfo,
  exec: Instance['exec'],
  signal: AbortSignal,
): Promise<number[] | undefined> {
  async function readTables(): Promise<string> {
    const pid = container.State.Pid;
    if (await isProcessOf(pid, container)) {
      // A kernel without IPv6 has no table for it.
      const read = (table: string): Promise<string> => readFile(`/proc/${pid}/${table}`, 'utf8').catch(() => '');
      return (await Promise.all(TABLES.map(read))).join('');
    }
    const { stdout, stderr } = await exec(['cat', ...TABLES.map((table) => `/proc/${table}`)], { signal });
    stderr.on('error', () => {}).resume();
    return text(stdout);
  }

  const tables = await readTables().catch(() => '');
  if (!tables.includes('local_address')) return undefined;
  const rows = [...tables.matchAll(LISTENING)].filter(([, address = '']) => !LOOPBACK.test(address));
  return rows.map(([, , port = '']) => Number.parseInt(port, 16));
}
