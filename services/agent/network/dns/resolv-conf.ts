import { isIP } from 'node:net';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';

const RESOLV_CONF_PATH = '/etc/resolv.conf';

export interface ResolvConf {
  readonly nameservers: readonly string[];
  readonly searches: readonly string[];
  /** Each is "name" or "name:value". */
  readonly options: readonly string[];
}

/** As the C library reads it: the last search list counts, and with no name server it asks the machine itself. */
export function parseResolvConf(text: string): ResolvConf {
  const nameservers: string[] = [];
  const options: string[] = [];
  let searches: string[] = [];
  for (const line of text.split('\n')) {
    const [keyword, ...values] = line.split(/[#;]/)[0]?.match(/\S+/g) ?? [];
    if (keyword === 'nameserver') nameservers.push(...values.slice(0, 1).filter(isIP));
    else if (keyword === 'options') options.push(...values);
    else if (keyword === 'search' || keyword === 'domain') {
      searches = values.map((domain) => domain.replace(/\.$/, '')).filter((domain) => domain !== '');
    }
  }
  return { nameservers: nameservers.length > 0 ? nameservers : ['127.0.0.1'], searches, options };
}

export async function readResolvConf(): Promise<string> {
  return (await readIfPresent(RESOLV_CONF_PATH))?.toString() ?? '';
}

export function formatResolvConf({ nameservers, searches, options }: ResolvConf): string {
  const line = (keyword: string, values: readonly string[]): string =>
    values.length > 0 ? `${keyword} ${values.join(' ')}\n` : '';
  const servers = nameservers.map((address) => line('nameserver', [address]));
  return [line('search', searches), ...servers, line('options', options)].join('');
}
