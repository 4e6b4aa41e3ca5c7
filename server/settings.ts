import { isIP } from 'node:net';
import { invalid, refuse } from '../libs/basics/errors/berth-error.ts';
import { isLoopback } from '../libs/basics/net/address.ts';
import {
  choiceSetting,
  durationSetting,
  listSetting,
  switchSetting,
  textSetting,
} from '../libs/basics/process/settings.ts';
import { monitorSettings } from './monitor/monitor.ts';

function parseHost(text: string): string {
  if (isIP(text) !== 0) return text;
  invalid(`expected one of this machine's IP addresses, got ${JSON.stringify(text)}`);
}

/** A name or IP address by which one machine can be reached. */
export function isHostName(text: string): boolean {
  return isIP(text) === 0 ? /^(?!.{254})\w[\w-]*(\.\w[\w-]*)*$/.test(text) : !/^[0:.]+$/.test(text);
}

function parseName(text: string): string {
  if (isHostName(text)) return text;
  invalid(`expected a host name or an IP address, got ${JSON.stringify(text)}`);
}

/** For any process that runs services. */
export const processSettings = {
  nats: textSetting('nats://host:port of the NATS server to use', 'url'),
  host: {
    ...textSetting('the address to listen on, or 0.0.0.0 for all; beyond loopback, TLS is on', 'address', '127.0.0.1'),
    parse: parseHost,
  },
  advertise: {
    ...textSetting("how others reach this process (default: --host, or for 0.0.0.0 the machine's address)", 'host'),
    parse: (text: string) => text && parseName(text),
  },
  tls: switchSetting('use TLS on loopback too'),
  tlsName: {
    ...listSetting('another name or address by which git and browsers reach the API', 'host'),
    parse: (text: string) => text.match(/[^\s,]+/g)?.map(parseName) ?? [],
  },
  certificateLifetime: durationSetting('how long a certificate lasts; it is renewed after a third', '30d', {
    minMs: 3_000,
  }),
  keys: textSetting(
    "the control plane's shared keys (default: cluster.keys in the home folder, made if missing)",
    'file',
  ),
  insecure: switchSetting('allow a NATS server, store or Kubernetes extender without TLS beyond loopback'),
  leaseTtl: durationSetting('how long a silent leader keeps its role', '5s', { minMs: 100 }),
  logLevel: choiceSetting('the least that is logged', ['warn', 'debug', 'info', 'error', 'silent']),
  ...monitorSettings,
};

/** The hosts in "scheme://[user@]host:port[,…][/path]" that would be reached without TLS. */
function plainHostsOf(urls: string): string[] {
  if (/^(etcds|zks):\/\//.test(urls)) return [];
  const addresses = urls.split(',').filter((url) => url !== '' && !url.startsWith('tls://'));
  return addresses.map((url) => url.replace(/^\w+:\/\/(.*@)?/, '').replace(/(:\d+)?(\/.*)?$/, ''));
}

export function checkClosed({ insecure }: { insecure: boolean }, ...urls: string[]): void {
  const open = urls.flatMap(plainHostsOf).find((host) => !isLoopback(host));
  if (open === undefined || insecure) return;
  refuse(
    `${open} is not a loopback address, and traffic to it would not be encrypted; add --insecure on a network you trust`,
  );
}
