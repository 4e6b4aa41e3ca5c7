import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec, PodTemplateSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { BERTH_CONDITIONS } from '../../model/pods/readiness-gates.ts';
import type { Field } from '../../model/resources/field.ts';
import { admitContainer, checkProfiles } from './container.ts';
import { checkLabelKey, checkLabelsAndAnnotations, checkOptionalName, nameForms } from './names.ts';
import { checkPlacement } from './placement.ts';
import { checkPodDns } from './pod-dns.ts';
import { checkSharing } from './pod-sharing.ts';
import { admitVolume } from './pod-volumes.ts';
import { PROBES } from './probes.ts';
import { checkSysctls } from './sysctls.ts';
import { TERMINATION_LOG, unsetDefaults } from './unset-defaults.ts';
import { checkChoice, checkOptionalChoice, checkRange, createUniqueCheck, isPresent } from './values.ts';

const DEFAULT_GRACE_SECONDS = 30;

export interface PodRole {
  readonly restartPolicies: readonly string[];
  /** Volumes that the pod's owner adds to those in the spec. */
  readonly addedVolumeNames?: readonly string[];
}

function checkInitContainer(container: Container, field: Field): void {
  checkOptionalChoice(container.restartPolicy, field.at('restartPolicy'), ['Always']);
  if (container.restartPolicy === 'Always') return;
  for (const name of [...PROBES, 'lifecycle'] as const) {
    if (container[name]) field.at(name).refuse('is allowed in an init container only with restartPolicy: Always');
  }
}

function admitContainers(spec: PodSpec, field: Field, volumeNames: ReadonlySet<string>): void {
  const checkUniqueName = createUniqueCheck();
  const checkUniqueHostPort = createUniqueCheck();
  const admitOne = (container: Container, item: Field, runsAlone: boolean): void => {
    admitContainer(container, item, { volumeNames, hostNetwork: spec.hostNetwork });
    checkUniqueName(container.name, item.at('name'));
    if (runsAlone) return;
    item.each('ports', container.ports, ({ hostIp, hostPort, protocol }, port) => {
      if (hostPort !== 0) checkUniqueHostPort(`${hostIp && `${hostIp}:`}${hostPort}/${protocol}`, port.at('hostPort'));
    });
  };
  field.each('initContainers', spec.initContainers, (container, item) => {
    admitOne(container, item, container.restartPolicy === '');
    checkInitContainer(container, item);
  });
  field.each('containers', spec.containers, (container, item) => {
    admitOne(container, item, false);
    if (container.restartPolicy !== '') item.at('restartPolicy').refuse('is allowed only in an init container');
  });
  if (spec.containers.length === 0) field.at('containers').refuseMissing('needs at least one container');
}

/** Call it while the default path is still spelled out. */
function warnOfTerminationLogs(spec: PodSpec, field: Field): void {
  for (const list of ['initContainers', 'containers'] as const) {
    field.each(list, spec[list], ({ image, terminationMessagePath }, item) => {
      if (image !== '' || terminationMessagePath !== TERMINATION_LOG) return;
      item
        .at('terminationMessagePath')
        .warn("is in the machine's /dev; a host process writes to $BERTH_TERMINATION_LOG");
    });
  }
}

export function admitPodSpec(spec: PodSpec, field: Field, role: PodRole): void {
  warnOfTerminationLogs(spec, field);
  unsetDefaults(spec);
  if (role.restartPolicies.includes('Always')) spec.restartPolicy ||= 'Always';
  spec.terminationGracePeriodSeconds ??= DEFAULT_GRACE_SECONDS;
  checkChoice(spec.restartPolicy, field.at('restartPolicy'), role.restartPolicies);
  checkRange(spec.terminationGracePeriodSeconds, field.at('terminationGracePeriodSeconds'), 0);
  checkRange(spec.activeDeadlineSeconds, field.at('activeDeadlineSeconds'), 1);
  checkOptionalName(spec.hostname, field.at('hostname'), nameForms.label);
  checkOptionalName(spec.subdomain, field.at('subdomain'), nameForms.label);
  checkPodDns(spec, field);
  checkSharing(spec, field);
  field.each('readinessGates', spec.readinessGates, ({ conditionType }, item) => {
    checkLabelKey(conditionType, item.at('conditionType'));
    if (BERTH_CONDITIONS.has(conditionType)) item.at('conditionType').refuse('is a condition that Berth writes');
  });
  const { fsGroupChangePolicy = '' } = spec.securityContext ?? {};
  const security = field.at('securityContext');
  checkProfiles(spec.securityContext ?? {}, security);
  checkSysctls(spec, security);
  checkOptionalChoice(fsGroupChangePolicy, security.at('fsGroupChangePolicy'), ['Always', 'OnRootMismatch']);
  field.each('imagePullSecrets', spec.imagePullSecrets, ({ name }, item) => {
    checkOptionalName(name, item.at('name'), nameForms.subdomain);
  });
  // Charts write one with an empty name when none is configured.
  spec.imagePullSecrets = spec.imagePullSecrets.filter(({ name }) => name !== '');
  const checkUniqueVolume = createUniqueCheck();
  field.each('volumes', spec.volumes, (volume, item) => {
    admitVolume(volume, item);
    checkUniqueVolume(volume.name, item.at('name'));
  });
  admitContainers(spec, field, new Set([...spec.volumes.map(({ name }) => name), ...(role.addedVolumeNames ?? [])]));
  checkPlacement(spec, field);
}

/** Pods are made from a template without passing admission again, so it gets every default that a pod does. */
export function admitTemplate(template: PodTemplateSpec | undefined, field: Field, role: PodRole): void {
  if (!isPresent(template, field)) return;
  if (template.metadata) checkLabelsAndAnnotations(template.metadata, field.at('metadata'));
  if (isPresent(template.spec, field.at('spec'))) admitPodSpec(template.spec, field.at('spec'), role);
}
