import { expect, test } from 'vitest';
import { templateHash } from '../../model/workloads/template.ts';
import { admitted, job, pod, problemsOf, workload } from '../manifest/manifest.fixture.ts';

const IMAGE = { image: 'web:1' };
const withConfig = (dnsConfig) => pod({ dnsConfig }, IMAGE);
const withAlias = (ip, name) => pod({ hostAliases: [{ ip, hostnames: [name] }] }, IMAGE);
const withPorts = (...ports) => pod({}, { ...IMAGE, ports: ports.map((port) => ({ containerPort: 80, ...port })) });
const domains = (count, length) => Array.from({ length: count }, (_, index) => `${index}`.padEnd(length, 'a'));

test.each([
  pod({ dnsPolicy: 'None', dnsConfig: { nameservers: ['192.0.2.1', '2001:db8::1'] } }, IMAGE),
  pod({ dnsPolicy: 'ClusterFirstWithHostNet', hostNetwork: true, setHostnameAsFQDN: true }, IMAGE),
  pod({ dnsPolicy: 'Default', hostAliases: [{ ip: '192.0.2.1' }] }),
  withConfig({ searches: ['a.example.', '_sub.my_zone.example', '.'], options: [{ name: 'ndots', value: '2' }] }),
  withConfig({ searches: domains(32, 63), options: [{ name: 'single-request-reopen' }] }),
  withAlias('::1', 'db.example'),
  withPorts({ hostPort: 53, hostIP: '127.0.0.1' }, { hostPort: 53, hostIP: '192.0.2.1' }),
  withPorts({ hostPort: 53 }, { hostPort: 53, protocol: 'UDP' }),
])('what Kubernetes takes is admitted without a word (%#)', (manifest) => {
  expect(problemsOf(manifest)).toEqual([]);
});

test.each([
  [pod({ dnsPolicy: 'Cluster' }, IMAGE), 'spec.dnsPolicy: must be ClusterFirst,'],
  [pod({ dnsPolicy: 'None' }, IMAGE), 'spec.dnsConfig.nameservers: needs at least one address'],
  [withConfig({ nameservers: [1, 2, 3, 4].map((last) => `192.0.2.${last}`) }), 'has 4 addresses; the limit is 3'],
  [withConfig({ searches: domains(33, 3) }), 'has 33 domains; the limit is 32'],
  [withConfig({ searches: domains(9, 250) }), 'characters; the limit is 2048'],
  [withConfig({ options: [{ value: '1' }] }), 'options[0].name: is required'],
  [withAlias('fe80::1%eth0', 'db'), 'is not an IP address'],
  [withPorts({ hostPort: 80, hostIP: '::1' }), 'hostIP: "::1" is not an IPv4 address'],
  [withPorts({ hostPort: 80, hostIP: '0.0.0.0' }, { hostPort: 80 }), '"80/TCP" is used twice'],
  [withPorts(...[1, 2].map(() => ({ hostPort: 80, hostIP: '127.0.0.1' }))), '"127.0.0.1:80/TCP" is used twice'],
  [withPorts({ podPort: 80 }), 'ports[0].podPort: is set by the node'],
  [withPorts({ hostIP: '127.0.0.1' }), 'warning: spec.containers[0].ports[0].hostIP: has no effect'],
  [pod({ setHostnameAsFQDN: true }), 'warning: spec.setHostnameAsFQDN: applies to the host process "main" only'],
])('a mistake is named (%#)', (manifest, problem) => {
  expect(problemsOf(manifest)).toEqual([expect.stringContaining(problem)]);
});

test.each(['\n', '\r', ' ', '\t', '#', ';', '\0', '\u0085'])('no value can end a word in a file with %j', (end) => {
  const manifests = [end, `${end}1`].flatMap((tail) => [
    withConfig({ nameservers: [`192.0.2.1${tail}`] }),
    withConfig({ searches: [`example${tail}`] }),
    withConfig({ options: [{ name: `rotate${tail}` }] }),
    withConfig({ options: [{ name: 'ndots', value: `1${tail}` }] }),
    withAlias(`192.0.2.1${tail}`, 'db'),
    withAlias('192.0.2.1', `db${tail}`),
    withPorts({ hostPort: 80, hostIP: `192.0.2.1${tail}` }),
  ]);
  for (const manifest of manifests) expect(problemsOf(manifest)).toEqual([expect.stringMatching(/^spec\..* is not /s)]);
});

test('defaults that 0.1 dropped roll no pods, and are no change to a Pod or a Job', () => {
  const containersWith = (port) => [{ name: 'main', ...IMAGE, ports: [{ containerPort: 80, hostPort: 80, ...port }] }];
  const plain = { containers: containersWith({}) };
  const spelledOut = {
    dnsPolicy: 'ClusterFirst',
    dnsConfig: {},
    hostAliases: [],
    setHostnameAsFQDN: false,
    containers: containersWith({ hostIP: '0.0.0.0' }),
  };
  const hashOf = (spec) => templateHash(admitted(workload('Deployment', {}, spec)));
  expect(hashOf(spelledOut)).toBe(hashOf(plain));
  expect(hashOf({ ...plain, dnsPolicy: 'Default' })).not.toBe(hashOf(plain));
  expect(problemsOf(pod(spelledOut), pod(plain))).toEqual([]);
  expect(problemsOf(job({}, spelledOut), job({}, plain))).toEqual([]);
});
