import { expect, test } from 'vitest';
import { durationSetting, listSetting, portSetting, resolveSettings, switchSetting } from './settings.ts';

const table = {
  httpPort: portSetting('', 80),
  leaseTtl: durationSetting('', '5s', { minMs: 100 }),
  label: listSetting('', 'pair'),
  detach: switchSetting(''),
};

test('a flag wins over its variable, and a variable over the fallback', () => {
  const values = resolveSettings(
    table,
    { httpPort: '0', label: ['a', 'b'] },
    { BERTH_HTTP_PORT: '1', BERTH_LEASE_TTL: '1m30s', BERTH_DETACH: '' },
  );
  expect(values).toEqual({ httpPort: 0, leaseTtl: 90_000, label: ['a', 'b'], detach: false });
});

test.each([
  [{ httpPort: '70000' }, {}, '--http-port: expected a whole number from 0 to 65535, got "70000"'],
  [{ httpPort: '1e3' }, {}, '--http-port'],
  [{}, { BERTH_LEASE_TTL: '5' }, 'BERTH_LEASE_TTL: expected a duration'],
  [{ leaseTtl: '1ms' }, {}, 'at least 100ms'],
  [{}, { BERTH_DETACH: 'maybe' }, 'true or false'],
])('a bad value is refused under the name it came by: %j %j', (flags, environment, message) => {
  expect(() => resolveSettings(table, flags, environment)).toThrow(message);
});
