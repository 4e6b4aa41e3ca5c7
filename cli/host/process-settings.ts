import { isIP } from 'node:net';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { choiceSetting, durationSetting, switchSetting, textSetting } from '../../libs/settings/settings.ts';
import { monitorSettings } from './monitor.ts';

const hostText = textSetting(
  'the address to listen on, and by which other machines reach this one',
  'address',
  '127.0.0.1',
);

function parseHost(text: string): string {
  if (isIP(text) !== 0 && !/^[0:.]+$/.test(text)) return text;
  throw new BerthError('InvalidArgument', `expected one of this machine's IP addresses, got ${JSON.stringify(text)}`);
}

/** For any process that runs services. */
export const processSettings = {
  nats: textSetting('nats://host:port of the NATS server to use', 'url'),
  host: { ...hostText, parse: parseHost },
  keys: textSetting(
    "the control plane's shared keys (default: cluster.keys in the home folder, made if missing)",
    'file',
  ),
  insecure: switchSetting('allow addresses beyond loopback, although nothing is encrypted'),
  leaseTtl: durationSetting('how long a silent leader keeps its role', '5s', { minMs: 100 }),
  logLevel: choiceSetting('the least that is logged', ['warn', 'debug', 'info', 'error', 'silent']),
  ...monitorSettings,
};

const LOOPBACK = /^(localhost|127(\.\d+){3}|::1|\[::1\])$/;

/** The hosts in "scheme://[user@]host:port[,…][/path]" that would be reached without TLS. */
function plainHostsOf(urls: string): string[] {
  if (/^(etcds|zks):\/\//.test(urls)) return [];
  const addresses = urls.split(',').filter((url) => url !== '' && !url.startsWith('tls://'));
  return addresses.map((url) => url.replace(/^\w+:\/\/(.*@)?/, '').replace(/(:\d+)?(\/.*)?$/, ''));
}

export function checkClosed({ host, insecure }: { host: string; insecure: boolean }, ...urls: string[]): void {
  const open = [host, ...urls.flatMap(plainHostsOf)].find((each) => !LOOPBACK.test(each));
  if (open === undefined || insecure) return;
  throw new BerthError(
    'FailedPrecondition',
    `${open} is not a loopback address, and traffic to it would not be encrypted; add --insecure on a network you trust`,
  );
}
