import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { StartError } from '../runtime.ts';
import type { HostCapabilities } from './host.ts';

interface Privileges {
  readonly uid: number;
  readonly gid: number;
  /** Arguments that take them on. Empty when they are the agent's own. */
  readonly command: readonly string[];
}

function refuse(message: string): never {
  throw new StartError('UnsupportedSecurityContext', message, { final: true });
}

function capabilityList(sign: '+' | '-', names: readonly string[]): string[] {
  return names.map((name) => {
    if (!/^\w+$/.test(name)) refuse(`${JSON.stringify(name)} is not a capability`);
    return sign + name.toLowerCase().replace(/^cap_/, '');
  });
}

/** Every field of a securityContext is honoured, or the pod is refused. */
export function privilegesOf(
  pod: PodSpec,
  container: Container,
  host: Pick<HostCapabilities, 'uid' | 'gid' | 'setpriv'>,
): Privileges {
  const shared = pod.securityContext;
  const own = container.securityContext;
  const uid = own?.runAsUser ?? shared?.runAsUser ?? host.uid;
  // Keeping root's group would open much of the machine to a user who was meant to be unprivileged.
  const gid = own?.runAsGroup ?? shared?.runAsGroup ?? (uid === host.uid ? host.gid : uid);
  const groups = [...(shared?.supplementalGroups ?? []), ...(shared?.fsGroup === undefined ? [] : [shared.fsGroup])];
  const seccomp = (own?.seccompProfile ?? shared?.seccompProfile)?.type ?? 'Unconfined';
  const appArmor = (own?.appArmorProfile ?? shared?.appArmorProfile)?.type ?? 'Unconfined';
  const added = capabilityList('+', own?.capabilities?.add ?? []);
  const dropped = capabilityList('-', own?.capabilities?.drop ?? []);
  const changesUser = uid !== host.uid || gid !== host.gid || groups.some((group) => group !== host.gid);

  if (own?.readOnlyRootFilesystem)
    refuse('readOnlyRootFilesystem needs an image: a host process has no root of its own');
  if (seccomp !== 'Unconfined') refuse(`seccompProfile ${seccomp} needs an image: host processes run unconfined`);
  if (appArmor !== 'Unconfined') refuse(`appArmorProfile ${appArmor} needs an image: host processes run unconfined`);
  if ((own?.runAsNonRoot ?? shared?.runAsNonRoot) && uid === 0) {
    refuse('runAsNonRoot is set, but the process would run as root; set runAsUser');
  }
  if (host.uid !== 0) {
    const agent = `an agent that runs as root, and this one is user ${host.uid}`;
    if (changesUser) refuse(`running as another user or group needs ${agent}`);
    if (own?.privileged || added.length > 0) refuse(`privileged and capabilities.add need ${agent}`);
  }

  const flags: string[] = [];
  if (changesUser) {
    flags.push(`--reuid=${uid}`, `--regid=${gid}`, groups.length > 0 ? `--groups=${groups.join()}` : '--clear-groups');
  }
  if (host.uid === 0 && dropped.length > 0) flags.push(`--bounding-set=${[...dropped, ...added].join()}`);
  if (uid !== 0 && added.length > 0) flags.push(`--inh-caps=${added.join()}`, `--ambient-caps=${added.join()}`);
  // An ordinary user has no capability to drop, and this keeps it from gaining one.
  if (own?.allowPrivilegeEscalation === false || (host.uid !== 0 && dropped.length > 0)) flags.push('--no-new-privs');
  if (flags.length > 0 && !host.setpriv)
    refuse('this securityContext needs setpriv (util-linux), which the node lacks');
  return { uid, gid, command: flags.length > 0 ? ['setpriv', ...flags, '--'] : [] };
}
