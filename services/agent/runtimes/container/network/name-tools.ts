import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import type { EngineInfo } from '../engine/discovery.ts';

/** The programs that give containers the names of Services. */
export interface NameTools {
  readonly nsenter: string;
  readonly iptablesRestore: string;
}

function findProgram(name: string): string | undefined {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin'];
  return folders.map((folder) => join(folder, name)).find((path) => path.startsWith('/') && existsSync(path));
}

/** The tools, or why this node cannot enter its pods' networks. */
export function findNameTools(engine: EngineInfo): NameTools | { readonly lacking: string } {
  if (!engine.sharesKernel) return { lacking: 'the engine runs in a virtual machine' };
  const uid = process.getuid?.();
  if (uid !== 0 && engine.ownerUid !== uid) return { lacking: 'the engine runs as root and Berth does not' };
  const [nsenter, iptablesRestore] = [findProgram('nsenter'), findProgram('iptables-restore')];
  if (nsenter && iptablesRestore) return { nsenter, iptablesRestore };
  return { lacking: `${nsenter ? 'iptables' : 'nsenter'} is not installed` };
}
