import { readFile } from 'node:fs/promises';
import { isIPv4 } from 'node:net';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { trimmedLines } from '../../../../libs/basics/text/trim.ts';
import { findEngine } from '../../runtimes/container/engine/discovery.ts';
import { namesIn } from '../../system/paths.ts';
import { findProgram, IS_ROOT, runTool, SH, SYSTEM_PATH } from '../../system/shell.ts';

const PROGRAMS = ['ip', 'nft', 'nsenter', 'unshare'];
const NO_SUCH_TYPE = /Unknown device type|not supported/;
const ENGINE_PROCESS = /^(dockerd|podman)/;

const NETWORK_TRIAL = `echo 1 >/proc/sys/net/ipv4/ip_forward
ip link add trial0 type bridge
ip link add trial1 type veth peer name trial2
nft 'table inet trial {
  chain output { type nat hook output priority -100; ct state new ip daddr 192.0.2.1 dnat ip to 192.0.2.2; }
  chain forward { type filter hook forward priority 0; fib daddr type local reject; }
}'`;

/** Why a script fails in a network namespace of its own, where it can change nothing of the machine's. */
function failureOf(script: string): Promise<string | undefined> {
  return runTool(['unshare', '--net', SH, '-ec', script]).then(
    () => undefined,
    (error) => trimmedLines(messageOf(error))[0] ?? 'the trial failed',
  );
}

/** What rules the pod network out, as far as can be told without running anything. */
export function evidentLacking(address: string): string | undefined {
  if (process.platform !== 'linux') return 'the machine does not run Linux';
  if (!IS_ROOT) return 'Berth does not run as root';
  if (!isIPv4(address)) return `the node's address, ${address}, is not an IPv4 address`;
  const missing = PROGRAMS.find((program) => !findProgram(program, SYSTEM_PATH));
  return missing && `there is no "${missing}" program`;
}

export async function kernelLacking(): Promise<string | undefined> {
  const failure = await failureOf(NETWORK_TRIAL);
  return failure && `links and rules cannot be made: ${failure}`;
}

export async function wireguardLacking(): Promise<string | undefined> {
  if (!findProgram('wg', SYSTEM_PATH)) return 'there is no "wg" program';
  const failure = await failureOf('ip link add trial0 type wireguard');
  if (failure === undefined) return undefined;
  return NO_SUCH_TYPE.test(failure) ? 'the kernel has no WireGuard' : `a WireGuard link cannot be made: ${failure}`;
}

async function seesEngineProcess(): Promise<boolean> {
  for (const pid of (await namesIn('/proc')).filter((name) => /^\d+$/.test(name))) {
    // A process may end while the list is read.
    if (ENGINE_PROCESS.test(await readFile(`/proc/${pid}/comm`, 'utf8').catch(() => ''))) return true;
  }
  return false;
}

/** A container's namespace is entered through its process. `setting` is as for --container-engine. */
export async function engineLacking(setting: string): Promise<string | undefined> {
  // The container runtime reports an engine that does not answer.
  const engine = (await findEngine(setting, process.env).catch(() => undefined))?.engine;
  if (engine === undefined) return undefined;
  if (!engine.sharesKernel) return 'the container engine runs in a virtual machine';
  return (await seesEngineProcess()) ? undefined : "the container engine's processes are not visible to Berth";
}

/** Returns `engineLacking` for the engine that is in use. It asks again only while the answer is a bad one. */
export function createEngineCheck(socketInUse: () => string | undefined): () => Promise<string | undefined> {
  let accepted: string | undefined;
  return async () => {
    const socket = socketInUse();
    if (socket === undefined || socket === accepted) return undefined;
    const lacking = await engineLacking(socket);
    if (lacking === undefined) accepted = socket;
    return lacking;
  };
}
