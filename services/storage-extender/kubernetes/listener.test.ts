import { writeFile } from 'node:fs/promises';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { serverOptionsOf } from '../../../libs/transport/trust/identity.ts';
import { createKeys } from '../../../libs/transport/trust/keys.ts';
import { peekAuthority } from '../../../libs/transport/trust/pinning.ts';
import { closing, testLog as log, settingsWith, temporaryFolder } from '../../../test/support/services.ts';
import { testIdentity } from '../../../test/support/tls.ts';
import { listen } from './listener.ts';
import { settings } from './settings.ts';

test('certificate files that are replaced are served without a restart', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  const file = join(await temporaryFolder(), 'tls.pem');
  async function replaceFile(): Promise<string> {
    const identity = await testIdentity({ keys: await createKeys() });
    const { cert, key } = serverOptionsOf(identity);
    await writeFile(file, `${cert}${key}`);
    return identity.ca;
  }
  const first = await replaceFile();
  const values = settingsWith(settings, { tlsCert: file, tlsKey: file, port: '0' });
  const server = closing(await listen(values, { host: '127.0.0.1', log }, () => {}));
  const shown = () => peekAuthority(`127.0.0.1:${(server.address() as AddressInfo).port}`);
  expect(await shown()).toBe(first);
  const second = await replaceFile();
  vi.advanceTimersToNextTimer();
  await expect.poll(shown).toBe(second);
});
