import { isIP } from 'node:net';
import { invalid } from '../../libs/basics/errors/berth-error.ts';
import { secretSetting, switchSetting, textSetting } from '../../libs/basics/process/settings.ts';

function parseListen(text: string): string {
  if (text === '' || (isIP(text) !== 0 && !/^[0:.]+$/.test(text))) return text;
  const expected = 'the IP address by which other machines reach this one, without a port';
  invalid(`expected ${expected}, got ${JSON.stringify(text)}`);
}

export const serverSettings = {
  listen: { ...textSetting('serve a fleet on this address, with TLS and a supervised NATS', 'ip'), parse: parseListen },
  etcd: switchSetting('at the first start: keep state in a supervised etcd, so that more servers can join'),
  join: secretSetting('at the first start: join other servers, with a token from "berth server token"', 'token'),
};
