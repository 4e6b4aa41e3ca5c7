import { isUtf8 } from 'node:buffer';
import type { Container, ContainerPort, EnvVarSource, Probe } from '../../../../gen/berth/v1/container_pb.ts';
import type { Service, ServicePort } from '../../../../gen/berth/v1/network_pb.ts';
import { isAddonPod } from '../../../../libs/model/network/joins.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { runtimeNameOf, variableName } from '../../runtimes/runtime.ts';
import type { WantedPod } from '../pod-state.ts';
import { configError, fieldValue, type NodeFacts, resourceValue } from './downward.ts';
import { dataOf, missingKey, type PodConfig } from './pod-config.ts';

/**
 * An add-on's template takes these from `status.hostIP`, and means where its server listens. The template cannot say
 * `status.podIP` instead, since a changed one restarts the add-on.
 */
const ADDON_ADDRESSES = ['ADDON_LISTEN', 'ADDON_HOST'];

/** Where a container reaches a Service's port, if it does. */
export type ServiceAddressOf = (
  service: Service,
  port: ServicePort,
) => { readonly host: string; readonly port: number } | undefined;

interface EnvironmentSources {
  readonly pod: WantedPod;
  readonly node: NodeFacts;
  readonly config: PodConfig;
  readonly ports: readonly ContainerPort[];
  /** One that the container can bind. */
  readonly address: string;
  readonly serviceAddress: ServiceAddressOf;
}

const REFERENCE = /\$(?:\$|\(([^)]*)\))/g;

/** The names that `expand` looks up. */
export function referencesIn(text: string): string[] {
  return [...text.slice(0, text.lastIndexOf(')') + 1).matchAll(REFERENCE)].flatMap(([, name]) => name ?? []);
}

/** Kubernetes' expansion: `$(NAME)` is replaced if NAME is known, and `$$` is one `$`. */
export function expand(text: string, variables: ReadonlyMap<string, string>): string {
  // Past the last ")", every "$(" would be searched to the end of the text for its own.
  const end = text.lastIndexOf(')') + 1;
  const expanded = text
    .slice(0, end)
    .replace(REFERENCE, (whole, name?: string) => (name === undefined ? '$' : (variables.get(name) ?? whole)));
  return expanded + text.slice(end).replaceAll('$$', '$');
}

function* serviceVariables({ pod, config, serviceAddress }: EnvironmentSources): Iterable<[string, string]> {
  if (pod.spec.enableServiceLinks === false) return;
  for (const service of config.services) {
    const prefix = `${variableName(metaOf(service).name)}_SERVICE`;
    const served = (service.spec?.ports ?? []).flatMap((each) => {
      const address = serviceAddress(service, each);
      return address ? { name: each.name, ...address } : [];
    });
    for (const [index, { name, host, port }] of served.entries()) {
      if (index === 0) yield* Object.entries({ [`${prefix}_HOST`]: host, [`${prefix}_PORT`]: String(port) });
      if (name) yield [`${prefix}_PORT_${variableName(name)}`, String(port)];
    }
  }
}

function portVariables(container: Container, ports: readonly ContainerPort[]): Map<string, string> {
  if (runtimeNameOf(container) !== 'process') return new Map();
  const numberOf = ({ podPort, hostPort }: ContainerPort): string => String(podPort || hostPort);
  const variables = new Map(ports.slice(0, 1).map((port) => ['PORT', numberOf(port)]));
  for (const port of ports) if (port.name) variables.set(`PORT_${variableName(port.name)}`, numberOf(port));
  return variables;
}

/** A runtime takes variables as text. Invalid UTF-8 becomes a zero byte, so that one later check refuses both. */
const variableText = (bytes: Buffer): string => (isUtf8(bytes) ? bytes.toString() : '\0');

/** Undefined for an optional reference to something that is missing. */
function resolve(source: EnvVarSource, container: Container, sources: EnvironmentSources): string | undefined {
  const { pod, node, config } = sources;
  if (source.fieldRef) return fieldValue(source.fieldRef, pod, node, sources.address);
  if (source.resourceFieldRef) return resourceValue(source.resourceFieldRef, pod, node, container);
  const kind = source.secretKeyRef ? 'Secret' : 'ConfigMap';
  const selector = source.secretKeyRef ?? source.configMapKeyRef;
  if (selector === undefined) return '';
  const value = dataOf(config, kind, selector)?.get(selector.key);
  if (value === undefined && !selector.optional) throw missingKey(kind, selector.name, selector.key);
  return value && variableText(value);
}

/** In rising order of precedence: Services, `envFrom`, `env`, and a host process's ports. */
export function environmentOf(container: Container, sources: EnvironmentSources): Map<string, string> {
  // The port variables cannot be overridden, since a process that listened elsewhere could not be reached.
  const ports = portVariables(container, sources.ports);
  const variables = new Map([...serviceVariables(sources), ...ports]);
  const set = (name: string, value: string | undefined): void => {
    if (value !== undefined && !ports.has(name)) variables.set(name, value);
  };
  for (const { prefix, configMapRef, secretRef } of container.envFrom) {
    const reference = secretRef ?? configMapRef;
    const data = reference && dataOf(sources.config, secretRef ? 'Secret' : 'ConfigMap', reference);
    for (const [key, value] of data ?? []) {
      const text = variableText(value);
      // As in Kubernetes, a ConfigMap's binary data does not keep its other keys from being used.
      if (secretRef || !text.includes('\0')) set(prefix + key, text);
    }
  }
  for (const { name, value, valueFrom } of container.env) {
    if (valueFrom?.fieldRef && ADDON_ADDRESSES.includes(name) && isAddonPod(sources.pod.metadata.labels))
      set(name, sources.address);
    else set(name, valueFrom ? resolve(valueFrom, container, sources) : expand(value, variables));
  }
  for (const [name, value] of variables) {
    if (!value.includes('\0')) continue;
    throw configError(`the value for ${name} is not UTF-8 text, or holds a zero byte; mount it as a file instead`);
  }
  return variables;
}

/**
 * Expands the commands of exec probes as the kubelet does: from the literal values in `env` alone, so that no Secret
 * gets into a process's arguments. A host process also has its ports. Hooks are not expanded.
 */
export function withProbesExpanded(container: Container, ports: readonly ContainerPort[]): Container {
  const variables = new Map([
    ...container.env.map(({ name, value }): [string, string] => [name, value]),
    ...portVariables(container, ports),
  ]);
  const expanded = (probe: Probe | undefined): Probe | undefined => {
    if (probe?.exec === undefined) return probe;
    const command = probe.exec.command.map((argument) => expand(argument, variables));
    return { ...probe, exec: { ...probe.exec, command } };
  };
  return {
    ...container,
    startupProbe: expanded(container.startupProbe),
    readinessProbe: expanded(container.readinessProbe),
    livenessProbe: expanded(container.livenessProbe),
  };
}
