import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { dottedSysctlName } from '../../../libs/decisions/admission/sysctls.ts';
import { runTool, SH } from '../system/shell.ts';
import { enterNetwork, type NetworkNamespace } from './network-namespace.ts';
import { StartError } from './runtime.ts';

const WRITE = 'printf "%s\\n" "$2" >"/proc/sys/$1"';

/** By their dotted names, for each namespace that they belong to. */
export function sysctlsOf({ securityContext }: PodSpec): Record<'network' | 'ipc', Record<string, string>> {
  const sysctls: ReturnType<typeof sysctlsOf> = { network: {}, ipc: {} };
  for (const { name, value } of securityContext?.sysctls ?? []) {
    const dotted = dottedSysctlName(name);
    sysctls[dotted.startsWith('net.') ? 'network' : 'ipc'][dotted] = value;
  }
  return sysctls;
}

/** For a pod on the pod network. Call it once the pod is linked: eth0 exists then, and Berth's defaults are set. */
export async function setNetworkSysctls(spec: PodSpec, namespace: NetworkNamespace): Promise<void> {
  for (const [name, value] of Object.entries(sysctlsOf(spec).network)) {
    const path = name.replace(/[./]/g, (separator) => (separator === '.' ? '/' : '.'));
    await runTool([...enterNetwork(namespace), SH, '-c', WRITE, 'berth', path, value]).catch((cause) => {
      throw new StartError('CreatePodSandboxError', `cannot set ${name} to "${value}": ${messageOf(cause)}`, { cause });
    });
  }
}
