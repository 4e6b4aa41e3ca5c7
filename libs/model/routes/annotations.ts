// Annotations that ask other ingress controllers and load balancers to restrict a site. Each product has its own names
// and keeps adding more, so they are recognised by their words and not listed one by one.
import { isMessage } from '@bufbuild/protobuf';
import { type Ingress, IngressSchema, type Service } from '../../../gen/berth/v1/network_pb.ts';
import { facesOutward, SOURCE_RANGES_ANNOTATION } from './services.ts';

/** An annotation that asks for a protection which routers do not give. */
export interface Restriction {
  readonly annotation: string;
  /** What ignoring it would mean. */
  readonly harm: string;
  /** False if it only lessens abuse of what is public anyway. */
  readonly limitsAccess: boolean;
  /** True if it concerns only a Service's own outward ports, and not Ingresses that lead to the Service. */
  readonly ofLoadBalancer: boolean;
}

interface Rule extends Pick<Restriction, 'harm' | 'limitsAccess'> {
  /** Takes the name after the slash, and the value, both in lower case. */
  asks(name: string, value: string): boolean;
}

/** Matches any of the patterns, each as whole words between punctuation. */
const words = (patterns: string): RegExp =>
  new RegExp(`(?<![a-z])(${patterns.trim().split(/\s+/).join('|')})(?![a-z])`);

const CONTROLLERS = words(`ingress nginx traefik haproxy konghq apisix projectcontour zalando pomerium higress cilium
  getambassador citrix netscaler f5 bunkerweb ngrok caddy angie tyk ako cert-manager`);
const LOAD_BALANCERS = words(`service\\.(beta\\.|alpha\\.)?kubernetes\\.io load-?balancer metallb kube-vip tailscale gke
  cloud\\.google oraclecloud linode elb`);

/** Words in the name of a class, a scheme or a pool that mean a private network, or only logged-in users. */
export const PRIVATE = words('internal intranet disable.public private vpn lan tailscale tailnet pomerium');

/** These have a protection's words in their names, but ignoring them opens nothing. */
const HARMLESS = /\/cors-|cert-manager\.io\/|hetzner\.cloud\/.*private|security-group-rules$/;

const OFF = /^(|false|off|no|none|0|disabled?|\[\]|\{\})$/;
const EVERYONE = /^(?=.*0\.0\.0\.0\/0)([\s,]|0\.0\.0\.0\/0|::\/0)+$/;
const ALLOW_LIST = words('(ip)?(white|allow).?list source.ranges? cidrs? ip.ranges');
const DENY_LIST = words('(ip)?(black|deny|block).?list deny block');
const PLACEMENT = words('class scheme type pool entrypoints network visibility');

const named = (patterns: string): Rule['asks'] => {
  const pattern = words(patterns);
  return (name, value) => pattern.test(name) && !OFF.test(value);
};
const filtersSources = named(
  'acls? security.?groups? firewall prefix.lists allowed.service.tags allow.(rules|methods) access.control',
);

/** The first that applies gives the reason. */
const RULES: readonly Rule[] = [
  {
    harm: 'requests would not be limited',
    limitsAccess: false,
    asks: named('rate.?limit(s|ing)? limit.(rps|rpm|req|connections|whitelist|allowlist)'),
  },
  {
    harm: 'nobody would be asked to log in',
    limitsAccess: true,
    asks: named(`(basic|forward|o)?auth[nz]? authenticat[a-z]+ authoriz[a-z]+ jwt oidc saml ldap mtls csrf
      client.(ca|crl|certs?) verify.client allowed.(users|groups|domains|idp)`),
  },
  {
    harm: 'every address would be let in',
    limitsAccess: true,
    asks: (name, value) =>
      filtersSources(name, value) ||
      (!OFF.test(value) && (DENY_LIST.test(name) || (ALLOW_LIST.test(name) && !EVERYONE.test(value)))),
  },
  {
    harm: 'what is meant to be private would face outward',
    limitsAccess: true,
    asks: (name, value) => (PRIVATE.test(name) && !OFF.test(value)) || (PLACEMENT.test(name) && PRIVATE.test(value)),
  },
  {
    harm: 'it may hold access rules, which would not apply',
    limitsAccess: true,
    asks: named(`snippets? middlewares? plugins? modules filters? predicates? conditions ^override ^config ^cr.backend
      backend.config tls.options (?<!(ssl|tls|negotiation|balancing|lb|balancer).)polic(y|ies) ^methods ^headers\\..+`),
  },
  {
    harm: 'paths that it hides would reach the pods',
    limitsAccess: true,
    asks: (name, value) =>
      (/^(permanent|temporal|request|http)-redirect$|^redirect-to$/.test(name) && value !== '') ||
      (name === 'rewrite-target' && /^\/[^/$]/.test(value)),
  },
  {
    harm: 'requests would not be inspected',
    limitsAccess: false,
    asks: named('modsecurity owasp waf(v2)? app.protect'),
  },
  {
    harm: 'the port would be served without TLS',
    limitsAccess: false,
    asks: named('load.?balancer.(ssl.cert|tls.secret|certificate.id|cert.id)'),
  },
];

function splitKey(key: string): { owner: string; name: string } {
  const [domain = '', name = ''] = key.toLowerCase().split('/');
  // Under this domain the product is in the name, as in "kubernetes.io/ingress.class".
  return { owner: domain === 'kubernetes.io' ? name : domain, name };
}

export function isForIngressController(key: string): boolean {
  return key.includes('/') && !key.startsWith('kubernetes.io/') && CONTROLLERS.test(splitKey(key).owner);
}

export function restrictionsOf(object: Ingress | Service): Restriction[] {
  const service = isMessage(object, IngressSchema) ? undefined : object;
  const isOutward = service === undefined || facesOutward(service) || Boolean(service.spec?.externalIps.length);
  return Object.entries(object.metadata?.annotations ?? {}).flatMap(([annotation, text]) => {
    if (annotation === SOURCE_RANGES_ANNOTATION && service?.spec?.type === 'LoadBalancer') return [];
    const { owner, name } = splitKey(annotation);
    // GKE's BackendConfig sits on a Service, and holds the login and the firewall of the Ingress before it.
    const ofLoadBalancer = !CONTROLLERS.test(owner) && name !== 'backend-config';
    if (!CONTROLLERS.test(owner) && !LOAD_BALANCERS.test(owner)) return [];
    if ((ofLoadBalancer && !isOutward) || HARMLESS.test(annotation)) return [];
    const rule = RULES.find(({ asks }) => asks(name, text.trim().toLowerCase()));
    return rule ? [{ annotation, harm: rule.harm, limitsAccess: rule.limitsAccess, ofLoadBalancer }] : [];
  });
}

/** The annotations that keep an Ingress off plain HTTP, which routers honour. */
export function httpsOnlyAnnotations({ metadata, spec }: Ingress): string[] {
  const hasTls = spec?.tls.some(({ secretName }) => secretName !== '') ?? false;
  return Object.entries(metadata?.annotations ?? {}).flatMap(([annotation, text]) => {
    const [{ owner, name }, value] = [splitKey(annotation), text.trim().toLowerCase()];
    const always =
      (/^(force-ssl-redirect|redirect-to-https|http-to-https|force-https)$/.test(name) && !OFF.test(value)) ||
      (name === 'ingress.allow-http' && value === 'false');
    const withTls =
      (/^(ssl-redirect|router\.tls)$/.test(name) && !OFF.test(value)) ||
      (/^(protocols|router\.entrypoints)$/.test(name) && /^(https|websecure)$/.test(value));
    return CONTROLLERS.test(owner) && (always || (withTls && hasTls)) ? [annotation] : [];
  });
}
