import { expect, test } from 'vitest';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { overMachineEtc } from './own-etc.ts';

test("a pod's file that the machine lacks is refused, and not left out", async () => {
  const files = { hosts: '', 'no-such.conf': '' };
  await expect(overMachineEtc(files, await temporaryFolder())).rejects.toThrow('the node has no /etc/no-such.conf');
});
