import { createPrivateKey, X509Certificate } from 'node:crypto';
import { invalid } from '../../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../../libs/basics/files/private-files.ts';
import type { KeyPair } from '../../../libs/transport/trust/authority.ts';
import type { ClusterKeys } from '../../../libs/transport/trust/keys.ts';
import type { StoreSettings } from '../settings.ts';

const LIFETIME_MS = 30 * 86_400_000;
const ADDRESS = /^(etcd|zk)(s?):\/\/([\w.:[\]-]+(?:,[\w.:[\]-]+)*)(?:\/([\w-]{1,64})?)?$/;

export interface TlsIdentity extends KeyPair {
  /** What the store's own certificate must be signed by. */
  readonly authority: string;
}

/** Where a store's servers are, and how to authenticate to them. */
export interface BackendAccess {
  readonly kind: 'etcd' | 'zk';
  readonly url: string;
  readonly hosts: readonly string[];
  /** Keeps clusters that share the servers apart. */
  readonly name: string;
  readonly serverName?: string;
  readonly login?: { readonly username: string; readonly password: string };
  /** Absent without TLS. Each call gives what is current: files are read again, and our own certificate is renewed. */
  readonly identity?: () => Promise<TlsIdentity>;
}

async function readPem(flag: string, path: string, parse: (pem: string) => unknown): Promise<string> {
  const bytes = (await readIfPresent(path)) ?? invalid(`${flag}: there is no file ${path}`);
  const pem = `${bytes.toString().trim()}\n`;
  try {
    parse(pem);
  } catch {
    invalid(`${flag}: ${path} is not in PEM, or needs a passphrase`);
  }
  return pem;
}

const readCertificate = (flag: string, path: string): Promise<string> =>
  readPem(flag, path, (pem) => new X509Certificate(pem));

async function readPair(certificatePath: string, keyPath: string): Promise<KeyPair> {
  const certificate = await readCertificate('--store-cert', certificatePath);
  const key = await readPem('--store-key', keyPath, createPrivateKey);
  if (new X509Certificate(certificate).checkPrivateKey(createPrivateKey(key))) return { certificate, key };
  return invalid(`--store-key: ${keyPath} is not the key of ${certificatePath}`);
}

/** Issues storage a certificate, and another each day. It uses the wall clock, as the store does to check one. */
function selfIssued({ authority }: ClusterKeys): () => Promise<KeyPair> {
  let issued: { pair: KeyPair; atMs: number } | undefined;
  return async () => {
    if (issued && Math.abs(Date.now() - issued.atMs) < LIFETIME_MS / 30) return issued.pair;
    const { issueCertificate } = await import('../../../libs/transport/trust/authority.ts');
    const request = { commonName: 'berth-storage', names: ['berth-storage'], lifetimeMs: LIFETIME_MS };
    issued = { pair: await issueCertificate(authority, request), atMs: Date.now() };
    return issued.pair;
  };
}

export function accessFor(settings: StoreSettings, keys: ClusterKeys): BackendAccess {
  const { store: url, storeCa, storeCert, storeKey, storeUser, storePassword } = settings;
  if (url.includes('@')) invalid("give the store's user and password as --store-user and $BERTH_STORE_PASSWORD");
  const [, kind, secure, hosts, name = 'berth'] = ADDRESS.exec(url) ?? [];
  if (!hosts) invalid('a store address looks like etcd://host:2379[,host:2379][/name], or etcds://, zk:// or zks://');
  if (!storeCert !== !storeKey) invalid('--store-cert and --store-key go together');
  if (!storeUser !== !storePassword) invalid('--store-user and --store-password go together');
  if (!secure && (storeCa || storeCert)) invalid(`${url} has no TLS to use certificates for; write ${kind}s://`);

  const pair = storeCert && storeKey ? () => readPair(storeCert, storeKey) : selfIssued(keys);
  const identity = async (): Promise<TlsIdentity> => ({
    ...(await pair()),
    authority: storeCa ? await readCertificate('--store-ca', storeCa) : keys.authority.certificate,
  });
  return {
    kind: kind as BackendAccess['kind'],
    url,
    hosts: hosts.split(','),
    name,
    serverName: settings.storeServerName,
    login: storeUser && storePassword ? { username: storeUser, password: storePassword } : undefined,
    identity: secure ? identity : undefined,
  };
}
