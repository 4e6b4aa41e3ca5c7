import { expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { userOf } from '../../support/claims.ts';
import { refusalOf, succeed } from '../../support/volumes.ts';
import { startMachine } from './machine.ts';

/** At the cap, a pass over what it writes takes two seconds. */
const WRITER = `trap exit TERM; [ -e data/note ] || put note 5000
  while sleep 0.2; do dd if=/dev/urandom of=data/busy bs=1M count=2 conv=notrunc status=none; done`;
const CAPPED = ['--bandwidth', '1Mi', '--timeout', '90s'];

test.for([
  { form: 'an image on ext4', command: 'node drain node-1' },
  { form: 'a folder', command: 'volume move db' },
] as const)('$command stops a pod that writes to $form faster than the cap only if the pause fits', async (given) => {
  const { cluster, ...machine } = await startMachine(given.form);
  await machine.startWriter(WRITER);
  const pod = await userOf(cluster, 'db');
  const command = [...given.command.split(' '), ...CAPPED];

  const refusal = await refusalOf(cluster, ...command, '--max-pause', '1s');
  expect(refusal).toMatch(/last copy would take about .*--max-pause is 1 s, so its pod was not stopped/);
  expect(await userOf(cluster, 'db')).toEqual(pod);
  expect((await cluster.client.list(kinds.VolumeMove)).map(({ status }) => status?.stoppedPods)).toEqual([0]);

  // The default is a minute.
  await succeed(cluster, ...command);
  expect((await userOf(cluster, 'db')).node).toBe('node-2');
  await machine.checkContents();
});
