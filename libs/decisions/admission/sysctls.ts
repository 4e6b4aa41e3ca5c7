import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { checkName, type NameForm } from './names.ts';
import { createUniqueCheck } from './values.ts';

const sysctlName: NameForm = {
  pattern: /^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$/,
  maxLength: 253,
  advice: 'lower-case letters, digits, "-" and "_", in parts joined by "." or "/"',
};

const OF_IPC_NAMESPACE = /^(kernel\.(sem|shm(all|max|mni|_rmid_forced)|msg(max|mnb|mni))$|fs\.mqueue\.)/;

/** Those that Kubernetes holds to have no effect on other pods. */
const SAFE = new Set([
  'kernel.shm_rmid_forced',
  'net.ipv4.ip_local_port_range',
  'net.ipv4.ip_local_reserved_ports',
  'net.ipv4.ip_unprivileged_port_start',
  'net.ipv4.ping_group_range',
  'net.ipv4.tcp_fin_timeout',
  'net.ipv4.tcp_keepalive_intvl',
  'net.ipv4.tcp_keepalive_probes',
  'net.ipv4.tcp_keepalive_time',
  'net.ipv4.tcp_notsent_lowat',
  'net.ipv4.tcp_rmem',
  'net.ipv4.tcp_slow_start_after_idle',
  'net.ipv4.tcp_syncookies',
  'net.ipv4.tcp_wmem',
]);

/** As in sysctl.d, the first separator joins the parts, and the other stands for a dot in one, as in a link's name. */
export function dottedSysctlName(name: string): string {
  return /^[^.]*\//.test(name) ? name.replace(/[./]/g, (separator) => (separator === '/' ? '.' : '/')) : name;
}

export const isSafeSysctl = (name: string): boolean => SAFE.has(dottedSysctlName(name));

/** Why setting it would change the whole machine, if it would. */
function whyShared(name: string, { hostNetwork, hostIpc }: PodSpec): string | undefined {
  if (name.startsWith('net.')) return hostNetwork ? 'when hostNetwork is true' : undefined;
  if (OF_IPC_NAMESPACE.test(name)) return hostIpc ? 'when hostIPC is true' : undefined;
  return "as it belongs to none of a pod's namespaces";
}

export function checkSysctls(spec: PodSpec, security: Field): void {
  const checkUnique = createUniqueCheck();
  security.each('sysctls', spec.securityContext?.sysctls ?? [], ({ name, value }, item) => {
    const dotted = dottedSysctlName(name);
    const reason = whyShared(dotted, spec);
    if (reason && name !== '') item.at('name').refuse(`${quote(name)} is the whole machine's ${reason}`);
    else checkName(name, item.at('name'), sysctlName);
    checkUnique(dotted, item.at('name'));
    if (/[^\t -~]/.test(value)) item.at('value').refuse('must be printable ASCII on one line');
  });
}
