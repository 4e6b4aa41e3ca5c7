import { expect, test } from 'vitest';
import { isInContainer } from './watchdog.ts';

test('a container is known by its mounted /etc/hosts', () => {
  const machine = '/dev/vda / ext4 rw 0 0\ntmpfs /etc/hosts.d tmpfs rw 0 0\n/dev/vda /srv/etc/hosts ext4 rw 0 0\n';
  expect(isInContainer(machine)).toBe(false);
  expect(isInContainer('overlay / overlay rw 0 0\n/dev/vda /etc/hosts ext4 rw 0 0\n')).toBe(true);
});
