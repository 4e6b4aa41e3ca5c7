import type { Container, ContainerPort, EnvVarSource } from '../../../gen/berth/v1/container_pb.ts';
import { metaOf } from '../../../libs/resources/metadata.ts';
import { type Runtime, runtimeNameOf, variableName } from '../runtime.ts';
import { configError, fieldValue, type NodeFacts, resourceValue } from './downward.ts';
import { dataOf, missingKey, type PodConfig } from './pod-config.ts';
import type { WantedPod } from './pod-state.ts';

interface EnvironmentSources {
  readonly pod: WantedPod;
  readonly node: NodeFacts;
  readonly config: PodConfig;
  readonly ports: readonly ContainerPort[];
  readonly serviceAddress: Runtime['serviceAddress'];
}

/** Kubernetes' expansion: `$(NAME)` is replaced if NAME is known, and `$$` is one `$`. */
export function expand(text: string, variables: ReadonlyMap<string, string>): string {
  // Past the last ")", every "$(" would be searched to the end of the text for its own.
  const end = text.lastIndexOf(')') + 1;
  const expanded = text
    .slice(0, end)
    .replace(/\$(?:\$|\(([^)]*)\))/g, (whole, name?: string) =>
      name === undefined ? '$' : (variables.get(name) ?? whole),
    );
  return expanded + text.slice(end).replaceAll('$$', '$');
}

function* serviceVariables({ pod, config, serviceAddress }: EnvironmentSources): Iterable<[string, string]> {
  if (pod.spec.enableServiceLinks === false) return;
  for (const service of config.services) {
    const prefix = `${variableName(metaOf(service).name)}_SERVICE`;
    const served = service.spec?.ports.filter(({ routerPort }) => routerPort > 0) ?? [];
    for (const [index, servicePort] of served.entries()) {
      const { host, port } = serviceAddress(service, servicePort, pod.spec);
      if (index === 0) yield* Object.entries({ [`${prefix}_HOST`]: host, [`${prefix}_PORT`]: String(port) });
      if (servicePort.name) yield [`${prefix}_PORT_${variableName(servicePort.name)}`, String(port)];
    }
  }
}

function portVariables(ports: readonly ContainerPort[]): Map<string, string> {
  const variables = new Map(ports.slice(0, 1).map(({ hostPort }) => ['PORT', String(hostPort)]));
  for (const { name, hostPort } of ports) if (name) variables.set(`PORT_${variableName(name)}`, String(hostPort));
  return variables;
}

/** Undefined for an optional reference to something that is missing. */
function resolve(
  source: EnvVarSource,
  container: Container,
  { pod, node, config }: EnvironmentSources,
): string | undefined {
  if (source.fieldRef) return fieldValue(source.fieldRef, pod, node);
  if (source.resourceFieldRef) return resourceValue(source.resourceFieldRef, pod, node, container);
  const kind = source.secretKeyRef ? 'Secret' : 'ConfigMap';
  const selector = source.secretKeyRef ?? source.configMapKeyRef;
  if (selector === undefined) return '';
  const value = dataOf(config, kind, selector)?.get(selector.key);
  if (value === undefined && !selector.optional) throw missingKey(kind, selector.name, selector.key);
  return value?.toString();
}

/** In rising order of precedence: Services, `envFrom`, `env`, and a host process's ports. */
export function environmentOf(container: Container, sources: EnvironmentSources): Map<string, string> {
  // A process that listened anywhere but on its assigned port could not be reached.
  const ports = portVariables(runtimeNameOf(container) === 'process' ? sources.ports : []);
  const variables = new Map([...serviceVariables(sources), ...ports]);
  const set = (name: string, value: string | undefined): void => {
    if (value?.includes('\0')) throw configError(`the value for ${name} holds a zero byte, which no variable can`);
    if (value !== undefined && !ports.has(name)) variables.set(name, value);
  };
  for (const { prefix, configMapRef, secretRef } of container.envFrom) {
    const reference = secretRef ?? configMapRef;
    const data = reference && dataOf(sources.config, secretRef ? 'Secret' : 'ConfigMap', reference);
    for (const [key, value] of data ?? []) set(prefix + key, value.toString());
  }
  for (const { name, value, valueFrom } of container.env) {
    set(name, valueFrom ? resolve(valueFrom, container, sources) : expand(value, variables));
  }
  return variables;
}
