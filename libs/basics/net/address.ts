import { invalid } from '../errors/berth-error.ts';

const TLS_SCHEME = 'tls://';
const LOOPBACK = /^(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|::1|\[::1\])$/i;
const ADDRESS = /^(?<scheme>tls:\/\/)?(?:\[(?<bracketed>[\da-f:.]+)\]|(?<name>\w[\w.-]*)):(?<port>\d{1,5})$/i;

/** Where a gRPC server is. Written "host:port", which means TLS unless the host is loopback, or "tls://host:port". */
export interface Endpoint {
  readonly host: string;
  readonly port: number;
  readonly secure: boolean;
}

export function isLoopback(host: string): boolean {
  return LOOPBACK.test(host);
}

export function joinHostPort(host: string, port: number): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

export function formatEndpoint({ host, port, secure }: Endpoint): string {
  return `${secure && isLoopback(host) ? TLS_SCHEME : ''}${joinHostPort(host, port)}`;
}

/** Reads one address, or several with commas between. */
export function parseEndpoints(addresses: string): Endpoint[] {
  return addresses.split(',').map((address) => {
    const { scheme, bracketed, name, port } = ADDRESS.exec(address.trim())?.groups ?? {};
    const host = bracketed ?? name;
    if (host === undefined || Number(port) > 65_535) {
      invalid(`${JSON.stringify(address)} is not an address; expected host:port or tls://host:port`);
    }
    return { host, port: Number(port), secure: scheme !== undefined || !isLoopback(host) };
  });
}

/** The same addresses, to be reached over TLS even on loopback. */
export function overTls(addresses: string): string {
  return parseEndpoints(addresses)
    .map((endpoint) => formatEndpoint({ ...endpoint, secure: true }))
    .join(',');
}
