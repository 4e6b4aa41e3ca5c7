import { expect, test } from 'vitest';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { object, podSpec, startTenants } from './tenancy.fixture.ts';

const target = { to: '/backups', secretName: 'keys' };
const policy = (spec: object = {}, key = 'a/p') =>
  object(kinds.BackupPolicy, key, { selector: {}, schedule: '@daily', target, ...spec });
const backup = (spec: object = {}, key = 'a/b') => object(kinds.Backup, key, { claims: ['data'], target, ...spec });
const checking = (check: object, more = {}) => ({ restoreTest: { schedule: '@weekly', check, ...more } });
const hook = { afterSnapshot: { command: ['sync'] } };

test('a mistake in a policy or a Backup is named, and a tenant gets no more through them than it has', async () => {
  const plan = { backupTargets: [target.to], images: ['registry.example/*'], hard: { pods: '1' } };
  const { admin, acme, issue, issueViewer } = await startTenants(plan);
  for (const [cause, refused] of [
    ['spec.schedule: "61 * * * *" is not a schedule', policy({ schedule: '61 * * * *' })],
    ['not a time zone', policy({ timeZone: 'Mars/Olympus' })],
    ['spec.selector: is required', policy({ selector: undefined })],
    ['would keep no backup', policy({ retention: {} })],
    ['beforeSnapshot.command: is required', policy({ beforeSnapshot: {} })],
    ['restoreTest.check: needs an image', policy(checking({}))],
    ['gets only the backup', policy(checking({ command: ['x'], volumeMounts: [{ name: 'v', mountPath: '/v' }] }))],
    ["must not be the target's Secret", policy({ controlPlane: { secretName: 'keys' } }, 'default/p')],
    ['"data" is used twice', backup({ claims: ['data', 'data'] })],
    ['needs a Backup of its own', backup({ controlPlane: { secretName: 'cluster' } }, 'default/b')],
  ]) {
    await expect(admin.apply([refused])).rejects.toThrow(cause);
  }
  for (const [cause, refused] of [
    ['spec.namespaceSelector', policy({ namespaceSelector: {} })],
    ['spec.controlPlane', policy({ controlPlane: { secretName: 'cluster' } })],
    ['spec.controlPlane', backup({ claims: [], controlPlane: { secretName: 'cluster' } })],
    ['spec.claimNamespace', backup({ claimNamespace: 'b' })],
    ["a tenant's target must be", backup({ target: { ...target, to: '/etc' } })],
    ["a tenant's target must be", policy({ target: { ...target, to: '/etc' } })],
    ['check.securityContext.privileged', policy(checking({ command: ['x'], securityContext: { privileged: true } }))],
    ['not among the images', policy(checking({ image: 'postgres' }))],
    ['is a system folder', policy(checking({ command: ['x'] }, { mountPath: '/usr' }))],
    ['needs the role exec-allow', policy(hook)],
    ['needs the role exec-allow', backup(hook)],
    ['reaches no namespace "b"', backup({}, 'b/b')],
  ]) {
    await expect(acme.apply([refused])).rejects.toThrow(cause);
  }

  await admin.apply([object(kinds.Namespace, 'a', { owner: 'acme', grant: { roles: ['exec-allow'] } })]);
  await acme.apply([policy({ ...hook, ...checking({ command: ['x'] }) }), backup(hook)]);
  await expect((await issue({ tenant: 'acme', roles: ['base'] })).apply([policy(hook)])).rejects.toThrow('exec-allow');
  await expect(acme.apply([backup({ claims: ['other'] })])).rejects.toThrow('cannot be changed');
  await expect(acme.apply([object(kinds.Pod, 'a/x', podSpec())])).rejects.toThrow(
    'pods is limited to 1, with 1 in use',
  );
  const more = Array.from({ length: 10 }, (_, index) => policy({}, `a/p${index}`));
  await expect(acme.apply(more)).rejects.toThrow('at most 10 backuppolicies');
  await acme.apply(more.slice(1));

  const viewer = await issueViewer();
  expect((await viewer.get(kinds.Backup, 'b', 'a')).spec.claims).toEqual(['data']);
  await expect(viewer.apply([backup({}, 'a/c')])).rejects.toThrow('a viewer may not');
});
