import { invalid } from '../../basics/errors/berth-error.ts';
import type { ClusterKeys } from '../trust/keys.ts';
import { natsOperatorOf } from './nats-operator.ts';

export interface NatsConfigOptions {
  /** "host:port", for Berth's processes. */
  readonly listen: string;
  /** Paths, as the server sees them. The certificate is from the cluster's authority, and names the server's host. */
  readonly tls: { readonly certificateFile: string; readonly keyFile: string; readonly authorityFile: string };
  /** For one of several servers: "host:port" to listen on for the others, and theirs. Its own may be among them. */
  readonly cluster?: { readonly listen: string; readonly routes: readonly string[] };
  /** "host:port" for NATS's monitoring pages, which ask for no credential. */
  readonly monitor?: string;
}

/** A starved machine can take longer over a handshake than NATS's own 2 s. */
const HANDSHAKE_SECONDS = 10;

function quote(text: string): string {
  if (!/\p{Cc}/u.test(text)) return `"${text.replace(/["\\]/g, '\\$&')}"`;
  invalid(`${JSON.stringify(text)} has a control character, which NATS cannot read`);
}

function block(name: string, lines: readonly string[]): string[] {
  return [`${name} {`, ...lines.map((line) => `  ${line}`), '}'];
}

/**
 * A config for nats-server 2.9 or later. It holds no secret, and the server keeps no state. When it starts or reloads,
 * only the control plane gets in, until `api` has told it which nodes exist.
 */
export function renderNatsConfig(keys: ClusterKeys, { listen, tls, cluster, monitor }: NatsConfigOptions): string {
  const operator = natsOperatorOf(keys);
  const certificate = [
    `cert_file: ${quote(tls.certificateFile)}`,
    `key_file: ${quote(tls.keyFile)}`,
    `timeout: ${HANDSHAKE_SECONDS}`,
  ];
  const lines = [
    `listen: ${quote(listen)}`,
    ...(monitor ? [`http: ${quote(monitor)}`] : []),
    // A node's credential spells its name, of up to 253 characters, in every subject.
    'max_control_line: 32768',
    ...block('tls', certificate),
    ...block('authorization', [`timeout: ${HANDSHAKE_SECONDS}`]),
    `operator: ${quote(operator.jwt)}`,
    `system_account: ${quote(operator.systemAccountId)}`,
    'resolver: MEMORY',
    ...block('resolver_preload', [
      `${operator.systemAccountId}: ${quote(operator.systemAccountJwt)}`,
      `${operator.accountId}: ${quote(operator.accountJwt([]))}`,
    ]),
  ];
  if (cluster) {
    const routes = cluster.routes.map((address) => quote(`nats-route://${address}`));
    lines.push(
      ...block('cluster', [
        'name: "berth"',
        `listen: ${quote(cluster.listen)}`,
        `routes: [${routes.join(', ')}]`,
        // NATS demands a certificate of both ends of a route, and only the control plane has one.
        ...block('tls', [...certificate, `ca_file: ${quote(tls.authorityFile)}`]),
      ]),
    );
  }
  return `${lines.join('\n')}\n`;
}
