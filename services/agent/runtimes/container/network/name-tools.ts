import { findProgram } from '../../../system/shell.ts';
import type { EngineInfo } from '../engine/discovery.ts';

/** The programs that give containers the names of Services. */
export interface NameTools {
  readonly nsenter: string;
  readonly iptablesRestore: string;
}

/** The tools, or why this node cannot enter its pods' networks. */
export function findNameTools(engine: EngineInfo): NameTools | { readonly lacking: string } {
  if (!engine.sharesKernel) return { lacking: 'the engine runs in a virtual machine' };
  const uid = process.getuid?.();
  if (uid !== 0 && engine.ownerUid !== uid) return { lacking: 'the engine runs as root and Berth does not' };
  const path = `${process.env.PATH ?? ''}:/usr/sbin:/sbin`;
  const [nsenter, iptablesRestore] = [findProgram('nsenter', path), findProgram('iptables-restore', path)];
  if (nsenter && iptablesRestore) return { nsenter, iptablesRestore };
  return { lacking: `${nsenter ? 'iptables' : 'nsenter'} is not installed` };
}
