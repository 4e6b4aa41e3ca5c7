import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { BerthError, messageOf } from '../../basics/errors/berth-error.ts';
import { parsePlainYaml } from '../../decisions/manifest/yaml/plain-yaml.ts';

interface ClusterEntry {
  readonly server: string;
  readonly 'certificate-authority-data'?: string;
  readonly 'insecure-skip-tls-verify'?: boolean;
  readonly 'tls-server-name'?: string;
}

export interface ExecPlugin {
  readonly apiVersion: string;
  readonly command: string;
  readonly args?: readonly string[] | null;
  readonly env?: readonly { readonly name: string; readonly value: string }[] | null;
}

export interface UserEntry {
  readonly token?: string;
  readonly tokenFile?: string;
  readonly 'client-certificate-data'?: string;
  readonly 'client-key-data'?: string;
  readonly exec?: ExecPlugin;
}

/** One context of a kubeconfig. */
export interface KubeContext {
  readonly cluster: ClusterEntry;
  readonly user: UserEntry;
}

type Entry = Record<string, unknown>;

const FILE_FIELDS = ['certificate-authority', 'client-certificate', 'client-key'];
const UNSUPPORTED_FIELDS = ['proxy-url', 'auth-provider', 'username', 'as', 'as-uid', 'as-groups'];
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

const invalid = (message: string): BerthError => new BerthError('InvalidArgument', `the kubeconfig ${message}`);
const isEntry = (value: unknown): value is Entry => typeof value === 'object' && value !== null;
const textOf = (value: unknown): string => (isEntry(value) ? '' : String(value ?? ''));

function entryNamed(config: Entry, sort: 'context' | 'cluster' | 'user', name: unknown): Entry {
  const list = config[`${sort}s`];
  const entry = Array.isArray(list) ? list.find((each) => each?.name === name)?.[sort] : undefined;
  if (isEntry(entry)) return entry;
  throw invalid(`has no ${sort} named ${JSON.stringify(textOf(name))}`);
}

function chooseContext(text: string, name?: string): { cluster: Entry; user: Entry } {
  let config: unknown;
  try {
    config = parsePlainYaml(text);
  } catch {
    // The parser's message quotes the text, which holds credentials.
    throw invalid('is not valid YAML');
  }
  if (!isEntry(config)) throw invalid('is not a mapping of clusters, users and contexts');
  if (!name && !config['current-context']) throw invalid('has no current-context; name one with --kube-context');
  const context = entryNamed(config, 'context', name ?? config['current-context']);
  return {
    cluster: entryNamed(config, 'cluster', context.cluster),
    user: context.user ? entryNamed(config, 'user', context.user) : {},
  };
}

function checked({ cluster, user }: { cluster: Entry; user: Entry }): KubeContext {
  const unsupported = UNSUPPORTED_FIELDS.find((field) => cluster[field] || user[field]);
  if (unsupported) throw invalid(`uses ${unsupported}, which is not supported; use a token or a client certificate`);
  const server = textOf(cluster.server);
  const url = URL.canParse(server) ? new URL(server) : undefined;
  if (url?.protocol !== 'https:' && !(url?.protocol === 'http:' && LOOPBACK.test(url.hostname))) {
    throw invalid('needs a server whose address starts with https://');
  }
  if (url.username || url.password) throw invalid("has a password in the server's address");
  return { cluster: { ...cluster, server }, user };
}

/** Reads a local kubeconfig and the certificate files that it names. A token file is read later, when it is used. */
export async function readKubeconfig(path: string, contextName?: string): Promise<KubeContext> {
  const read = (file: string): Promise<Buffer> =>
    readFile(file).catch((cause) => {
      throw new BerthError('InvalidArgument', `cannot read the kubeconfig: ${messageOf(cause)}`, { cause });
    });
  const { cluster, user } = chooseContext((await read(path)).toString(), contextName);
  const beside = (file: unknown): string => resolve(dirname(path), textOf(file));
  for (const entry of [cluster, user]) {
    for (const field of FILE_FIELDS) {
      if (entry[field]) entry[`${field}-data`] ||= (await read(beside(entry[field]))).toString('base64');
      delete entry[field];
    }
  }
  if (user.tokenFile) user.tokenFile = beside(user.tokenFile);
  return checked({ cluster, user });
}

/** Writes the context as a self-contained kubeconfig, like `kubectl config view --flatten --minify`. */
export async function flatten({ cluster, user: { tokenFile, ...user } }: KubeContext): Promise<string> {
  const token = tokenFile ? (await readFile(tokenFile, 'utf8')).trim() : user.token;
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'berth',
    contexts: [{ name: 'berth', context: { cluster: 'berth', user: 'berth' } }],
    clusters: [{ name: 'berth', cluster }],
    users: [{ name: 'berth', user: { ...user, token } }],
  });
}

/** Parses a kubeconfig that came through the API. It must not make the server read its own files or run a program. */
export function parseStoredKubeconfig(text: string, { allowExec }: { allowExec: boolean }): KubeContext {
  const { cluster, user } = chooseContext(text);
  const file = [...FILE_FIELDS, 'tokenFile'].find((field) => cluster[field] || user[field]);
  if (file) throw invalid(`names a file under ${file}; a stored one must hold the contents`);
  if (user.exec && !allowExec) {
    throw invalid("runs a program to log in; use a service account's token, or start Berth with --kubeconfig-exec");
  }
  return checked({ cluster, user });
}

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

/** The service account of the pod that this process runs in. */
export async function inClusterContext(): Promise<KubeContext> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = process.env;
  const authority = await readFile(`${SERVICE_ACCOUNT}/ca.crt`, 'base64').catch(() => undefined);
  if (!host || !authority) {
    throw new BerthError('FailedPrecondition', 'Berth is not running in a Kubernetes pod with a service account');
  }
  const server = `https://${host.includes(':') ? `[${host}]` : host}:${port}`;
  return {
    cluster: { server, 'certificate-authority-data': authority },
    user: { tokenFile: `${SERVICE_ACCOUNT}/token` },
  };
}
