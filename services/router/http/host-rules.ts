import { unescape as percentDecode } from 'node:querystring';
import type { IngressRoute, ServiceRoute } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { IngressBackend, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import { withoutFinalSlashes } from '../../../libs/basics/text/trim.ts';
import { DEFAULT_NAMESPACE } from '../../../libs/model/resources/kinds.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';

const PARENT_SEGMENT = /(\/|\\|%2f|%5c)(\.|%2e){2}(\/|\\|%2f|%5c|;|#|$)/i;

/** The router's own response to a request that it does not forward. */
export interface HttpRefusal {
  readonly status: number;
  readonly reason: string;
  /** Where to ask instead. */
  readonly location?: string;
}

/** A Service, as "namespace/name", and one of its ports. */
export interface ServiceBackend {
  readonly service: string;
  readonly port: number;
  /** Set if it is reached by its own name, which not every client may use. */
  readonly named?: ServiceRoute;
  /** Plain HTTP is to be redirected. */
  readonly httpsOnly?: boolean;
}

interface PathRule {
  /** A prefix has no final slash, so the root is empty. */
  readonly path: string;
  readonly exact: boolean;
  readonly ingress: IngressRoute;
  readonly backend: IngressBackend | undefined;
}

/** Each host's rules, best first. A host is a name, "*.domain", or empty for any. */
type HostRules = ReadonlyMap<string, readonly PathRule[]>;

export interface RequestLine {
  /** In lower case, without a port. */
  readonly host: string;
  /** Without the query. */
  readonly path: string;
  /** Whether the Service's `.localhost` name exists for this client. */
  sees(service: ServiceRoute): boolean;
}

export function oldestFirst(ingresses: Iterable<IngressRoute>): IngressRoute[] {
  const rank = (ingress: IngressRoute): string => `${ingress.creationTimestamp} ${keyOf(ingress)}`;
  return [...ingresses].sort((a, b) => (rank(a) < rank(b) ? -1 : 1));
}

/** A wildcard stands for exactly one label. */
export function wildcardOf(host: string): string {
  return host.replace(/^[^.]+/, '*');
}

export function compileHostRules(ingresses: Iterable<IngressRoute>): HostRules {
  const rules = new Map<string, PathRule[]>();
  const add = (host: string, rule: PathRule): unknown => rules.get(host)?.push(rule) ?? rules.set(host, [rule]);
  const ordered = oldestFirst(ingresses);
  for (const ingress of ordered) {
    for (const { host, http } of ingress.spec?.rules ?? []) {
      for (const { path, pathType, backend } of http?.paths ?? []) {
        const exact = pathType === 'Exact';
        add(host, { path: exact ? path : withoutFinalSlashes(path), exact, ingress, backend });
      }
    }
  }
  for (const each of rules.values()) each.sort((a, b) => b.path.length - a.path.length || +b.exact - +a.exact);
  // A default backend takes what is left of its own Ingress's hosts, and then of any other.
  for (const ingress of ordered) {
    const { spec } = ingress;
    if (spec?.defaultBackend === undefined) continue;
    for (const host of new Set([...spec.rules.map((rule) => rule.host), ''])) {
      add(host, { path: '', exact: false, ingress, backend: spec.defaultBackend });
    }
  }
  return rules;
}

function matchesPath(rule: PathRule, path: string): boolean {
  return path === rule.path || (!rule.exact && path.startsWith(`${rule.path}/`));
}

function isWholeSite(rules: readonly PathRule[] | undefined): boolean {
  return rules?.every(({ path, exact }) => path === '' && !exact) ?? false;
}

/** Decoded, and without empty and "." segments. */
function normalized(path: string): string {
  return percentDecode(path.replace(/#.*/, '')).replace(/\/(\.?\/)+/g, '/');
}

function backendOfRule(rule: PathRule, services: ReadonlyMap<string, ServiceRoute>): ServiceBackend | HttpRefusal {
  const { name = '', port: wanted } = rule.backend?.service ?? {};
  const service = keyOf({ namespace: rule.ingress.namespace, name });
  const closedBy = rule.ingress.closedBy || services.get(service)?.closedBy;
  if (closedBy) return { status: 503, reason: `this route is closed, because routers do not honour ${closedBy}` };
  const route = services.get(service);
  if (route === undefined) return { status: 503, reason: `the Ingress names Service ${service}, which does not exist` };
  const declared = route.ports.find((each) =>
    wanted?.name ? each.name === wanted.name : each.port === wanted?.number,
  );
  // An ExternalName Service need not list its ports.
  const port = declared?.port ?? (route.externalName ? wanted?.number : undefined);
  if (port) return { service, port, httpsOnly: rule.ingress.httpsOnly };
  return { status: 503, reason: `Service ${service} has no TCP port ${wanted?.name || wanted?.number}` };
}

function httpPortOf(ports: readonly ServicePort[]): ServicePort | undefined {
  return ports.find(({ name }) => name === 'http') ?? ports.find(({ port }) => port === 80) ?? ports[0];
}

function backendOfName(request: RequestLine, services: ReadonlyMap<string, ServiceRoute>): ServiceBackend | undefined {
  const [, name, namespace = DEFAULT_NAMESPACE] = /^([^.]+)\.(?:([^.]+)\.)?localhost$/.exec(request.host) ?? [];
  const route = name === undefined ? undefined : services.get(keyOf({ namespace, name }));
  if (route === undefined || !request.sees(route)) return undefined;
  const port = httpPortOf(route.ports);
  return port && { service: keyOf(route), port: port.port, named: route };
}

/** An Ingress for the exact host comes first, then a Service's own name, then a wildcard, then rules for any host. */
export function chooseBackend(
  request: RequestLine,
  rules: HostRules,
  services: ReadonlyMap<string, ServiceRoute>,
): ServiceBackend | HttpRefusal {
  const { host, path } = request;
  const named = rules.has(host) ? undefined : backendOfName(request, services);
  if (named) return named;
  const own = rules.get(host) ?? rules.get(wildcardOf(host));
  // The pod might resolve "/public/../admin" to a path that the Ingress does not send to it.
  if (PARENT_SEGMENT.test(path) && !isWholeSite(own ?? rules.get(''))) {
    return { status: 400, reason: 'the path has a ".." segment' };
  }
  const ruleFor = (spelling: string): PathRule | undefined => {
    const matches = (rule: PathRule): boolean => matchesPath(rule, spelling);
    return own?.find(matches) ?? rules.get('')?.find(matches);
  };
  const asPodMayRead = ruleFor(normalized(path));
  const rule = asPodMayRead?.ingress.closedBy ? asPodMayRead : ruleFor(path);
  if (rule) return backendOfRule(rule, services);
  if (own) return { status: 404, reason: `no Ingress rule for ${host} matches the path ${path}` };
  return { status: 404, reason: `no such host: no Service or Ingress answers to ${host}` };
}
