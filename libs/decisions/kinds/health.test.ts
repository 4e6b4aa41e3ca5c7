import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { kinds } from '../../model/resources/kinds.ts';
import { timestamp } from '../../model/resources/metadata.ts';
import { healthOf } from './definitions.ts';

const NOW_MS = Date.parse('2027-01-01T12:00:00Z');
const ago = (seconds: number) => timestamp(NOW_MS - seconds * 1000);
const is = (type: string, status: string, reason = '', message = '', seconds = 0) => ({
  type,
  status,
  reason,
  message,
  lastTransitionTime: ago(seconds),
});

function verdict(kind: string, init: object): string {
  const { state, word, why } = healthOf(create(kinds[kind].schema, init), NOW_MS);
  if (state !== 'healthy') expect(why).not.toBe('');
  return `${state} ${word}: ${why}`;
}

const running = { name: 'main', state: { running: {} } };
const waiting = (reason: string, rest = {}) => ({
  name: 'main',
  state: { waiting: { reason, message: 'm' } },
  ...rest,
});
const unready = (seconds: number, initializedSeconds = seconds) => [
  is('Initialized', 'True', '', '', initializedSeconds),
  is('Ready', 'False', 'ContainersNotReady', 'main: its probe fails', seconds),
];
const slowProbe = { containers: [{ startupProbe: { periodSeconds: 10, failureThreshold: 30 } }] };
const stopped = (seconds: number) => ({ deletionTimestamp: ago(seconds), deletionGracePeriodSeconds: 30 });

test.each([
  ['starts', { conditions: unready(5), containerStatuses: [running] }, {}, {}, /^healthy/],
  ['never passes its probe', { conditions: unready(90), containerStatuses: [running] }, {}, {}, /^degraded.*probe/],
  ['may take long to start', { conditions: unready(90), containerStatuses: [running] }, slowProbe, {}, /^healthy/],
  ['was ready', { conditions: unready(1, 9), containerStatuses: [running] }, {}, {}, /^degraded.*probe/],
  ['pulls a large image', { conditions: unready(900), containerStatuses: [waiting('Pulling')] }, {}, {}, /^healthy/],
  ['has no image', { containerStatuses: [waiting('ImagePullBackOff')] }, {}, {}, /^failed ImagePullBackOff/],
  ['crashes in init', { initContainerStatuses: [waiting('CrashLoopBackOff')] }, {}, {}, /^failed Init:Crash/],
  [
    'keeps exiting with 0',
    { containerStatuses: [waiting('CrashLoopBackOff', { lastState: { terminated: { exitCode: 0 } } })] },
    {},
    {},
    /^failed CrashLoopBackOff.*exit code 0/,
  ],
  ['runs to an end', { conditions: unready(90), containerStatuses: [running] }, { restartPolicy: 'Never' }, {}, /^hea/],
  ['fits nowhere', { conditions: [is('PodScheduled', 'False', '', 'no room')] }, {}, {}, /^degraded Pending: no room/],
  ['its node ignores', {}, {}, { creationTimestamp: ago(90) }, /^degraded Pending: n1 has not started it/],
  ['is on a silent node', { conditions: [is('Ready', 'False', 'NodeUnreachable')] }, {}, {}, /^unknown/],
  ['stops', {}, {}, stopped(40), /^healthy Terminating/],
  ['will not stop', {}, {}, stopped(120), /^degraded Terminating: n1 has not confirmed/],
])('a pod that %s', (_what, status, spec, metadata, expected) => {
  const init = { metadata, spec: { nodeName: 'n1', restartPolicy: 'Always', ...spec }, status };
  expect(verdict('Pod', init)).toMatch(expected);
});

const rolledOut = (available: number, ...conditions: object[]) => ({
  spec: { replicas: 2 },
  status: { replicas: 2, updatedReplicas: 2, readyReplicas: available, availableReplicas: available, conditions },
});
const crash = is('PodsHealthy', 'False', 'CrashLoopBackOff', 'pod a: crashed');
const silence = is('PodsHealthy', 'Unknown', 'NodeUnreachable', 'pod a: n1 is silent');
const bound = (...conditions: object[]) => ({ status: { phase: 'Bound', conditions } });

test.each([
  ['Deployment', rolledOut(2), 'healthy Ready: '],
  ['Deployment', rolledOut(1), 'healthy Progressing: 2 of 2 updated, 1 available'],
  ['Deployment', rolledOut(1, crash), 'degraded Degraded: 1 of 2 available; pod a: crashed'],
  ['Deployment', rolledOut(0, crash), 'failed Failed: 0 of 2 available; pod a: crashed'],
  ['Deployment', rolledOut(2, is('Progressing', 'False', 'Reverted', 'm')), 'degraded Degraded: 2 of 2 available; m'],
  ['Deployment', rolledOut(2, is('Progressing', 'True', 'Blocked', 'm')), 'degraded Degraded: 2 of 2 available; m'],
  ['StatefulSet', rolledOut(0, silence), 'unknown Unknown: 0 of 2 available; pod a: n1 is silent'],
  ['DaemonSet', { status: { conditions: [silence] } }, 'unknown Unknown: 0 of 0 available; pod a: n1 is silent'],
  ['Job', { status: { failed: 2 } }, 'degraded Retrying: 0 of 1 complete, 0 active, 2 failed'],
  ['CronJob', { status: { lastScheduleTime: ago(9), lastSuccessfulTime: ago(5) } }, 'healthy Scheduled: '],
  ['CronJob', { status: { lastScheduleTime: ago(9) } }, `degraded Degraded: its run of ${ago(9)} did not succeed`],
  ['VolumeMove', { status: { phase: 'Undoing', failure: 'm' } }, 'degraded Undoing: m'],
  ['Release', { status: { phase: 'Failed', message: 'm' } }, 'failed Failed: m'],
  ['Node', {}, 'unknown Unknown: its agent has not reported yet'],
  ['PersistentVolume', { status: { phase: 'Bound', data: { state: 'Failed', message: 'm' } } }, 'failed Failed: m'],
  ['PersistentVolumeClaim', bound(is('Healthy', 'False', 'Missing', 'm')), 'failed Missing: m'],
  ['PersistentVolumeClaim', bound(is('Resizing', 'False', '', 'm')), 'degraded Bound: it has not grown: m'],
  ['App', bound(is('Healthy', 'True', 'Serving'), is('Routed', 'False', '', 'm')), 'degraded Degraded: m'],
  ['Addon', bound(is('Ready', 'True', 'Ready'), is('Linked', 'False', '', 'm')), 'degraded Degraded: m'],
])('a %s with %j', (kind, init, expected) => {
  expect(verdict(kind, init)).toBe(expected);
});

test.each(['Deployment', 'Job', 'App', 'Addon', 'PersistentVolumeClaim', 'Cluster'])(
  'a %s that no controller has seen is unknown',
  (kind) => expect(verdict(kind, {})).toMatch(/^unknown/),
);
