import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { privilegesOf } from './security.ts';

function privileges(uid: number, own: object, shared: object = {}) {
  const spec = create(PodSpecSchema, { securityContext: shared, containers: [{ securityContext: own }] });
  return privilegesOf(spec, spec.containers[0], { uid, gid: uid, setpriv: true }).command.join(' ');
}

test.each([
  [0, {}, { runAsNonRoot: true }, /would run as root/],
  [0, { readOnlyRootFilesystem: true }, {}, /needs an image/],
  [0, {}, { seccompProfile: { type: 'RuntimeDefault' } }, /needs an image/],
  [0, {}, { appArmorProfile: { type: 'RuntimeDefault' } }, /needs an image/],
  [0, { capabilities: { drop: ['all,+sys_admin'] } }, {}, /is not a capability/],
  [500, { runAsUser: 0 }, {}, /this one is user 500/],
  [500, {}, { fsGroup: 7 }, /this one is user 500/],
  [500, { privileged: true }, {}, /this one is user 500/],
])('an agent that is user %i refuses %j in a pod with %j', (uid, own, shared, message) => {
  expect(() => privileges(uid, own, shared)).toThrow(message);
});

test('a container’s user wins over the pod’s, and root’s group is not kept', () => {
  expect(privileges(0, { runAsUser: 7 }, { runAsUser: 8 })).toBe('setpriv --reuid=7 --regid=7 --clear-groups --');
});

test('asking for what the agent already is needs nothing', () => {
  expect(privileges(500, { runAsUser: 500, runAsNonRoot: true })).toBe('');
});
