import { expect, test } from 'vitest';
import { Field } from '../../model/resources/field.ts';
import { templateHash } from '../../model/workloads/template.ts';
import { admitted, pod, problemsOf, workload } from '../manifest/manifest.fixture.ts';
import { checkConfined } from './confinement.ts';

const IMAGE = { image: 'web:1' };
const PRIVILEGED = { securityContext: { privileged: true } };
const HOST_PATH = { hostPath: { path: '/mnt' } };
const armored = (type) => ({ securityContext: { appArmorProfile: { type } } });
const sysctls = (names, spec = {}, value = '1') =>
  pod({ ...spec, securityContext: { sysctls: names.map((name) => ({ name, value })) } }, IMAGE);
const mounting = (mount, main = {}, source = {}) =>
  pod(
    { volumes: [{ name: 'v', ...source }] },
    { ...IMAGE, volumeMounts: [{ name: 'v', mountPath: '/v', ...mount }], ...main },
  );
const stoppedBy = (stopSignal) => pod({}, { ...IMAGE, lifecycle: { stopSignal } });
const at = (host) => ({ host, port: 80 });

test.each([
  [pod({ shareProcessNamespace: true, readinessGates: [{ conditionType: 'example.com/ready' }] }, IMAGE), []],
  [pod({}, { ...IMAGE, terminationMessagePath: '/tmp/end', terminationMessagePolicy: 'FallbackToLogsOnError' }), []],
  [pod(armored('RuntimeDefault'), IMAGE), []],
  [pod(armored('Unconfined'), { ...IMAGE, ...armored('Unconfined') }), ['appArmorProfile', 'appArmorProfile']],
  [stoppedBy('SIGQUIT'), []],
  [stoppedBy('SIGRTMIN+3'), []],
  [sysctls(['net.ipv4.tcp_keepalive_time', 'kernel/shm_rmid_forced']), []],
  [sysctls(['net.core.somaxconn', 'kernel.shmmax', 'net/ipv4/conf/eth0.1/rp_filter']), ['name', 'name', 'name']],
  [pod({ hostPID: true, hostIPC: true }, IMAGE), ['hostPID', 'hostIPC']],
  [mounting({ subPathExpr: '$(POD)/logs', mountPropagation: 'HostToContainer' }), ['subPathExpr', 'mountPropagation']],
  [
    mounting({ mountPropagation: 'Bidirectional' }, PRIVILEGED, HOST_PATH),
    ['hostPath', 'privileged', 'mountPropagation'],
  ],
  [pod({}, { startupProbe: { httpGet: at('127.0.0.1') }, livenessProbe: { tcpSocket: at('DB.') } }), ['host', 'host']],
  [pod({}, { lifecycle: { preStop: { httpGet: at('::1') } } }), ['host']],
  [pod({}, { terminationMessagePath: '/etc/passwd' }), ['terminationMessagePath']],
])('an administrator may have it, and a tenant only what is safe (%#)', (manifest, refusedToTenants) => {
  expect(problemsOf(manifest)).toEqual([]);
  const root = new Field();
  checkConfined(admitted(manifest).spec, root);
  expect(root.problems.map(({ field }) => field.split('.').at(-1))).toEqual(refusedToTenants);
});

test.each([
  [pod({ hostPID: true, shareProcessNamespace: true }), 'cannot be true with hostPID'],
  [pod({ readinessGates: [{ conditionType: 'a b' }] }), 'conditionType: "a b" is not valid'],
  [sysctls(['vm.max_map_count']), "belongs to none of a pod's namespaces"],
  [sysctls(['net.core.somaxconn'], { hostNetwork: true }), 'when hostNetwork is true'],
  [sysctls(['fs.mqueue.msg_max'], { hostIPC: true }), 'when hostIPC is true'],
  [sysctls(['net/../vm/swappiness']), 'is not valid'],
  [sysctls(['kernel.sem', 'kernel/sem']), 'is used twice'],
  [sysctls(['kernel.sem'], {}, '1\n2'), 'value: must be printable'],
  [mounting({ subPath: 'a', subPathExpr: 'b' }), 'may have only one'],
  [mounting({ subPathExpr: '../$(A)' }), 'must not contain ".."'],
  [mounting({ mountPropagation: 'Bidirectional' }, {}, HOST_PATH), 'only in a privileged container'],
  [mounting({ mountPropagation: 'Bidirectional' }, PRIVILEGED), 'only for a hostPath'],
  [pod({ hostNetwork: true, shareProcessNamespace: true }, IMAGE), 'needs a sandbox'],
  [pod({ readinessGates: [{ conditionType: 'Ready' }] }), 'that Berth writes'],
  [pod(armored('Localhost'), IMAGE), 'must be RuntimeDefault or'],
  [pod({}, { terminationMessagePath: '/dev/termination-log' }), '$BERTH_TERMINATION_LOG'],
  [workload('StatefulSet', { serviceName: 'db', ordinals: { start: 1 } }), 'ordinals start at 0'],
  [mounting({ mountPropagation: 'Shared' }), 'must be None,'],
  [pod({}, { terminationMessagePath: 'end' }), 'must start with "/"'],
  [pod({}, { terminationMessagePolicy: 'Logs' }), 'must be File or'],
  [pod({}, { readinessProbe: { httpGet: at('a/b') } }), 'httpGet.host: "a/b" is not valid'],
  [stoppedBy('QUIT'), "is not a signal's name"],
])('a mistake is named (%#)', (manifest, problem) => {
  expect(problemsOf(manifest)).toEqual([expect.stringContaining(problem)]);
});

test('defaults that 0.1 dropped roll no pods', () => {
  const hashOf = (spec, main, mount) => {
    const { containers, volumes } = mounting(mount, { image: '', ...main }).spec;
    return templateHash(admitted(workload('Deployment', {}, { ...spec, containers, volumes })));
  };
  const flags = { hostPID: false, hostIPC: false, shareProcessNamespace: false };
  const messages = { ...IMAGE, terminationMessagePath: '/dev/termination-log', terminationMessagePolicy: 'File' };
  const spelledOut = hashOf(
    { ...flags, readinessGates: [], securityContext: { sysctls: [], appArmorProfile: {}, seLinuxOptions: {} } },
    messages,
    { mountPropagation: 'None', subPathExpr: '' },
  );
  expect(spelledOut).toBe(hashOf({ securityContext: {} }, IMAGE, {}));
  expect(hashOf({}, { lifecycle: { stopSignal: 'SIGTERM' } }, {})).toBe(hashOf({}, { lifecycle: {} }, {}));
  expect(problemsOf(workload('StatefulSet', { serviceName: 'db', ordinals: { start: 0 } }))).toEqual([]);
  expect(admitted(stoppedBy('SIGTERM')).spec.containers[0].lifecycle.stopSignal).toBe('SIGTERM');
});
