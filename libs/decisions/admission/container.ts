import { isIPv4 } from 'node:net';
import type {
  Container,
  ContainerPort,
  ResourceRequirements,
  SecurityContext,
  VolumeMount,
} from '../../../gen/berth/v1/container_pb.ts';
import { quote, suggestion } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { parseMilli } from '../../model/resources/quantity.ts';
import { admitEnvironment } from './environment.ts';
import { checkName, checkOptionalName, checkResourceList, nameForms } from './names.ts';
import { admitProbesAndHooks } from './probes.ts';
import { checkChoice, checkNoNul, checkOptionalChoice, checkPath, checkPort, createUniqueCheck } from './values.ts';

export const PROTOCOLS = ['TCP', 'UDP', 'SCTP'];
const PLAIN_RESOURCES = ['cpu', 'memory', 'ephemeral-storage'];
/** Larger amounts cannot be counted in thousandths. */
const MILLI_SAFE_MAX = Number.MAX_SAFE_INTEGER / 1000;

/** What a container needs to know of its pod. */
export interface PodSettings {
  readonly volumeNames: ReadonlySet<string>;
  readonly hostNetwork: boolean;
}

function admitImage(container: Container, field: Field): void {
  const { image } = container;
  if (image === '') {
    if (container.command.length === 0) field.refuseMissing('needs an image, or a command to run as a host process');
  } else {
    if (/[^!-~]/.test(image)) field.at('image').refuse(`${quote(image)} is not an image's name`);
    const [name = '', digest] = image.split('@');
    const tag = /:([^:/]+)$/.exec(name)?.[1] ?? (digest ? '' : 'latest');
    container.imagePullPolicy ||= tag === 'latest' ? 'Always' : 'IfNotPresent';
  }
  checkOptionalChoice(container.imagePullPolicy, field.at('imagePullPolicy'), ['Always', 'IfNotPresent', 'Never']);
}

function checkHostIp({ hostIp, hostPort }: ContainerPort, field: Field, hostNetwork: boolean): void {
  if (hostIp === '') return;
  if (!isIPv4(hostIp)) field.refuse(`${quote(hostIp)} is not an IPv4 address`);
  else if (hostNetwork) field.warn('does not limit where a program listens when hostNetwork is true');
  else if (hostPort === 0) field.warn('has no effect without a hostPort');
}

function admitPort(port: ContainerPort, field: Field, hostNetwork: boolean): void {
  port.protocol ||= 'TCP';
  if (hostNetwork) port.hostPort ||= port.containerPort;
  checkOptionalName(port.name, field.at('name'), nameForms.port);
  checkChoice(port.protocol, field.at('protocol'), PROTOCOLS);
  checkPort(port.containerPort, field.at('containerPort'));
  if (port.hostPort !== 0) checkPort(port.hostPort, field.at('hostPort'));
  if (hostNetwork && port.hostPort !== port.containerPort) {
    field.at('hostPort').refuse('must equal containerPort when hostNetwork is true');
  }
  checkHostIp(port, field.at('hostIP'), hostNetwork);
  if (port.podPort !== 0) field.at('podPort').refuse("is set by the node, and only in a pod's status");
}

function checkAmounts(list: Readonly<Record<string, string>>, field: Field): Map<string, number> {
  const amounts = checkResourceList(list, field);
  for (const [resource, amount] of amounts) {
    if (PLAIN_RESOURCES.includes(resource) || resource.startsWith('hugepages-')) continue;
    if (!resource.includes('/')) {
      const advice = suggestion(resource, PLAIN_RESOURCES) || '; an extended one has a domain, as in example.com/gpu';
      field.item(resource).refuse(`is not a resource${advice}`);
    } else if (amount < MILLI_SAFE_MAX && parseMilli(list[resource] ?? '') % 1000 !== 0) {
      field.item(resource).refuse(`must be a whole number, such as ${amount}`);
    }
  }
  return amounts;
}

function admitResources({ requests, limits }: ResourceRequirements, field: Field): void {
  const limited = checkAmounts(limits, field.at('limits'));
  for (const [resource, amount] of checkAmounts(requests, field.at('requests'))) {
    if (amount <= (limited.get(resource) ?? amount)) continue;
    field.at('requests').item(resource).refuse(`${requests[resource]} is more than the limit, ${limits[resource]}`);
  }
  for (const [resource, limit] of Object.entries(limits)) {
    if (!Object.hasOwn(requests, resource)) requests[resource] = limit;
  }
}

function checkMountOptions(mount: VolumeMount, field: Field, { image, securityContext }: Container): void {
  const { subPath, subPathExpr, mountPropagation } = mount;
  if (subPath !== '') checkPath(subPath, field.at('subPath'), 'relative');
  if (subPathExpr !== '') checkPath(subPathExpr, field.at('subPathExpr'), 'relative');
  if (subPath !== '' && subPathExpr !== '') field.refuse('has subPath and subPathExpr, but may have only one');
  const propagation = field.at('mountPropagation');
  checkOptionalChoice(mountPropagation, propagation, ['None', 'HostToContainer', 'Bidirectional']);
  if (mountPropagation === 'Bidirectional' && (image === '' || !securityContext?.privileged)) {
    propagation.refuse('can be Bidirectional only in a privileged container that has an image');
  }
}

function checkTerminationMessage(container: Container, field: Field): void {
  const { terminationMessagePath, terminationMessagePolicy, volumeMounts } = container;
  if (terminationMessagePath !== '' && volumeMounts.some(({ mountPath }) => mountPath === terminationMessagePath)) {
    field.at('terminationMessagePath').warn('is ignored: a volume is mounted there');
  }
  if (terminationMessagePath !== '') checkPath(terminationMessagePath, field.at('terminationMessagePath'), 'absolute');
  checkOptionalChoice(terminationMessagePolicy, field.at('terminationMessagePolicy'), [
    'File',
    'FallbackToLogsOnError',
  ]);
}

function checkMounts(container: Container, field: Field, volumeNames: ReadonlySet<string>): void {
  const checkUniquePath = createUniqueCheck();
  const checkUse = (name: string, path: string, item: Field, pathName: string): void => {
    if (!volumeNames.has(name)) {
      item.at('name').refuse(`the pod has no volume named ${quote(name)}${suggestion(name, volumeNames)}`);
    }
    checkPath(path, item.at(pathName), 'any');
    const place = path.split('/').filter((part) => part !== '' && part !== '.');
    if (path !== '' && place.length === 0) item.at(pathName).refuse('cannot be the root folder');
    else if (path !== '') checkUniquePath(`/${place.join('/')}`, item.at(pathName));
  };
  field.each('volumeMounts', container.volumeMounts, (mount, item) => {
    checkUse(mount.name, mount.mountPath, item, 'mountPath');
    checkMountOptions(mount, item, container);
  });
  field.each('volumeDevices', container.volumeDevices, ({ name, devicePath }, item) => {
    checkUse(name, devicePath, item, 'devicePath');
  });
}

const PROFILES = ['seccompProfile', 'appArmorProfile'] as const;

export function checkProfiles(context: Pick<SecurityContext, (typeof PROFILES)[number]>, field: Field): void {
  for (const name of PROFILES) {
    const profile = context[name];
    if (profile) checkChoice(profile.type, field.at(name).at('type'), ['RuntimeDefault', 'Unconfined']);
  }
}

function checkSecurity(context: SecurityContext, field: Field): void {
  checkProfiles(context, field);
  if (context.privileged && context.allowPrivilegeEscalation === false) {
    field.at('allowPrivilegeEscalation').refuse('cannot be false in a privileged container');
  }
}

export function admitContainer(container: Container, field: Field, { volumeNames, hostNetwork }: PodSettings): void {
  checkName(container.name, field.at('name'), nameForms.label);
  admitImage(container, field);
  field.each('command', container.command, checkNoNul);
  field.each('args', container.args, checkNoNul);
  checkNoNul(container.workingDir, field.at('workingDir'));
  const checkUniquePortName = createUniqueCheck();
  field.each('ports', container.ports, (port, item) => {
    admitPort(port, item, hostNetwork);
    checkUniquePortName(port.name, item.at('name'));
  });
  admitEnvironment(container, field);
  if (container.resources) admitResources(container.resources, field.at('resources'));
  checkMounts(container, field, volumeNames);
  admitProbesAndHooks(container, field);
  checkTerminationMessage(container, field);
  if (container.securityContext) checkSecurity(container.securityContext, field.at('securityContext'));
}
