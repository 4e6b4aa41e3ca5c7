import { expect, test } from 'vitest';
import { object, problemsOf, service } from '../../decisions/manifest/manifest.fixture.ts';

const NGINX = 'nginx.ingress.kubernetes.io';
const CLOUD = 'service.beta.kubernetes.io';
const defaultBackend = { service: { name: 'web', port: { number: 80 } } };
const ingress = (spec = {}) => object('networking.k8s.io/v1', 'Ingress', { spec: { defaultBackend, ...spec } });
const balanced = (spec = {}) => service({ type: 'LoadBalancer', ports: [{ port: 80 }], ...spec });

function annotated(manifest, line: string) {
  const [, key, value] = /^(\S+) ?(.*)$/.exec(line);
  return problemsOf({ ...manifest, metadata: { name: 'a', annotations: { [key]: value } } });
}
const refusals = (problems: string[]) => problems.filter((problem) => !problem.startsWith('warning'));

test.each([
  `${NGINX}/auth-type basic`,
  `${NGINX}/auth-url https://sso.example/check`,
  `${NGINX}/auth-tls-verify-client on`,
  `${NGINX}/whitelist-source-range 10.0.0.0/8`,
  `${NGINX}/allowlist-source-range 0.0.0.0/1, ::/0`,
  `${NGINX}/denylist-source-range 0.0.0.0/0`,
  `${NGINX}/server-snippet location /admin { deny all; }`,
  `${NGINX}/enable-modsecurity true`,
  `${NGINX}/limit-rps 5`,
  `${NGINX}/permanent-redirect https://example.com`,
  `${NGINX}/rewrite-target /public/$1`,
  'ingress.kubernetes.io/auth-secret users',
  'nginx.org/basic-auth-secret users',
  'nginx.com/jwt-key key',
  'nginx.org/policies staff',
  'traefik.ingress.kubernetes.io/router.middlewares default-sso@kubernetescrd',
  'traefik.ingress.kubernetes.io/router.tls.options default-mtls@kubernetescrd',
  'traefik.ingress.kubernetes.io/router.entrypoints internal',
  'haproxy.org/allow-list 10.0.0.0/8',
  'haproxy.org/client-ca default/ca',
  'haproxy-ingress.github.io/oauth oauth2_proxy',
  'haproxy-ingress.github.io/config-backend http-request deny',
  'haproxy.router.openshift.io/ip_whitelist 10.0.0.1',
  'konghq.com/plugins key-auth',
  'konghq.com/methods GET',
  'traefik.io/ipAllowList 10.0.0.0/8',
  'k8s.apisix.apache.org/blocklist-source-range 10.0.0.1',
  'k8s.apisix.apache.org/http-block-methods POST',
  'k8s.apisix.apache.org/http-allow-methods GET',
  'alb.ingress.kubernetes.io/scheme internal',
  'alb.ingress.kubernetes.io/inbound-cidrs 10.0.0.0/8',
  'alb.ingress.kubernetes.io/security-groups sg-1',
  'alb.ingress.kubernetes.io/mutual-authentication [{"port":443}]',
  'alb.ingress.kubernetes.io/wafv2-acl-arn arn',
  'appgw.ingress.kubernetes.io/use-private-ip true',
  'ingress.pomerium.io/policy [{"allow":{}}]',
  'ingress.pomerium.io/allow_any_authenticated_user true',
  'zalando.org/skipper-filter basicAuth("f")',
  'kubernetes.io/ingress.class gce-internal',
])('an Ingress is refused for %s', (line) => {
  expect(annotated(ingress(), line)).toEqual([expect.stringMatching(/^[^w].*annotations\[.*\]: is not supported: /)]);
});

test.each([
  `${NGINX}/proxy-body-size 8m`,
  `${NGINX}/rewrite-target /$2`,
  `${NGINX}/cors-allow-methods GET`,
  `${NGINX}/proxy-redirect-to https://example.com`,
  `${NGINX}/enable-global-auth false`,
  `${NGINX}/auth-url`,
  `${NGINX}/whitelist-source-range 0.0.0.0/0, ::/0`,
  `${NGINX}/ssl-redirect false`,
  'alb.ingress.kubernetes.io/scheme internet-facing',
  'alb.ingress.kubernetes.io/ssl-policy ELBSecurityPolicy-2016-08',
  'cert-manager.io/private-key-rotation-policy Always',
])('an Ingress is only warned about %s', (line) => {
  expect(annotated(ingress(), line)).toEqual([expect.stringMatching(/^warning: /)]);
});

test.each([
  'example.com/auth-team ann',
  'checksum/ingress-auth 9f2c',
  'ingress-policy strict',
  'load-balancer.hetzner.cloud/use-private-ip true',
  'kubernetes.io/ingress.class nginx',
  `${NGINX}/force-ssl-redirect true`,
])('nothing is said about %s', (line) => {
  expect(annotated(ingress({ tls: [{ secretName: 'tls' }] }), line)).toEqual([]);
});

test.each([
  `${CLOUD}/aws-load-balancer-internal 0.0.0.0/0`,
  `${CLOUD}/aws-load-balancer-scheme internal`,
  `${CLOUD}/aws-load-balancer-ssl-cert arn`,
  `${CLOUD}/azure-allowed-service-tags AzureCloud`,
  `${CLOUD}/alibaba-cloud-loadbalancer-address-type intranet`,
  'networking.gke.io/load-balancer-type Internal',
  'service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type private',
  'load-balancer.hetzner.cloud/disable-public-network true',
  'metallb.universe.tf/address-pool lan',
])('a Service is refused for %s, if it faces outward', (line) => {
  expect(refusals(annotated(balanced(), line))).toHaveLength(1);
  expect(annotated(balanced({ type: 'ClusterIP' }), line)).toEqual([]);
});

test('the annotation for source ranges is accepted only where it is honoured', () => {
  const line = `${CLOUD}/load-balancer-source-ranges 10.0.0.0/8`;
  expect(annotated(balanced(), line)).toEqual([]);
  expect(refusals(annotated(balanced(), `${line},office`))).toHaveLength(1);
  expect(refusals(annotated(balanced({ type: 'NodePort' }), line))).toHaveLength(1);
  expect(refusals(annotated(balanced({ type: 'ClusterIP', externalIPs: ['192.0.2.1'] }), line))).toHaveLength(1);
});

test.each([
  'konghq.com/plugins key-auth',
  'haproxy.org/auth-type basic-auth',
  'cloud.google.com/backend-config {"default":"iap"}',
])('any Service is refused for %s, which is for the Ingress before it', (line) =>
  expect(refusals(annotated(balanced({ type: 'ClusterIP' }), line))).toHaveLength(1),
);

test.each([
  [ingress({ ingressClassName: 'nginx-internal' }), 1],
  [ingress({ ingressClassName: 'tailscale' }), 1],
  [ingress({ ingressClassName: 'nginx' }), 0],
  [balanced({ loadBalancerClass: 'tailscale' }), 1],
  [balanced({ loadBalancerClass: 'service.k8s.aws/nlb' }), 0],
])('a field that keeps something private is refused: %#', (manifest, count) => {
  expect(refusals(problemsOf(manifest))).toHaveLength(count);
});
