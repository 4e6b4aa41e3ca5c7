import { invalid } from '../../basics/errors/berth-error.ts';

export interface NatsServer {
  /** "host:port". */
  readonly address: string;
  readonly hostname: string;
  readonly tls: boolean;
  readonly user: string;
  readonly password: string;
  /** For a server learnt from another: the other's host name, which this server's certificate may bear instead. */
  readonly advertisedBy?: string;
}

const hostnameOf = (address: string): string => address.replace(/:\d+$/, '').replace(/^\[(.*)\]$/, '$1');

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    invalid('in a NATS address, write "%" as "%25"');
  }
}

/** Parses nats://[user:password@]host:port or tls://…, or several with commas. The first login is the default. */
export function parseNatsServers(urls: string): NatsServer[] {
  const parsed = urls.split(',').map((text) => {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url?.host && ['nats:', 'tls:'].includes(url.protocol)) return url;
    return invalid('a NATS address looks like nats://127.0.0.1:4222');
  });
  return parsed.map((url) => {
    const { username, password } = url.username ? url : (parsed[0] ?? url);
    return {
      address: url.host,
      hostname: hostnameOf(url.host),
      tls: url.protocol === 'tls:' || parsed[0]?.protocol === 'tls:',
      user: decode(username),
      password: decode(password),
    };
  });
}

/** Another member of the NATS cluster, which `server` has advertised. */
export function peerOf(server: NatsServer, address: string): NatsServer {
  return { ...server, address, hostname: hostnameOf(address), advertisedBy: server.advertisedBy ?? server.hostname };
}

/** Splits a list into complete URLs, each with the scheme and login that it inherited from the first. */
export function spellOutNatsUrls(urls: string): string[] {
  return parseNatsServers(urls).map(({ tls, user, password, address }) => {
    const login = [user, password].filter(Boolean).map(encodeURIComponent).join(':');
    return `${tls ? 'tls' : 'nats'}://${login && `${login}@`}${address}`;
  });
}
