import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { BerthError, errnoOf } from '../../basics/errors/berth-error.ts';
import type { ExecPlugin, UserEntry } from './kubeconfig.ts';

/** The kubelet replaces a token file well before the token expires. */
const TOKEN_FILE_LIFETIME_MS = 60_000;
const PLUGIN_TIMEOUT_MS = 30_000;

export interface KubeCredential {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly expiresAtMs: number;
}

export interface CredentialCache {
  current(): Promise<KubeCredential>;
  /** Drops a credential that the server refused, so that the next call fetches another. */
  reject(credential: KubeCredential): void;
}

export const decodeData = (data: string | undefined): string | undefined =>
  data ? Buffer.from(data, 'base64').toString() : undefined;

async function runPlugin({ apiVersion, command, args, env }: ExecPlugin): Promise<KubeCredential> {
  const variables = {
    ...process.env,
    ...Object.fromEntries((env ?? []).map(({ name, value }) => [name, value])),
    KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: 'ExecCredential', spec: { interactive: false } }),
  };
  try {
    const { stdout } = await promisify(execFile)(command, args ?? [], { env: variables, timeout: PLUGIN_TIMEOUT_MS });
    const { token, clientCertificateData, clientKeyData, expirationTimestamp } = JSON.parse(stdout).status;
    const expiresAtMs = Date.parse(expirationTimestamp) || Number.POSITIVE_INFINITY;
    return { token, cert: clientCertificateData, key: clientKeyData, expiresAtMs };
  } catch (error) {
    // The plugin's output may hold a credential, so the error quotes none of it.
    const cause = errnoOf(error) ?? 'it failed, or printed no ExecCredential';
    throw new BerthError('Unauthenticated', `cannot log in with ${command}: ${cause}`);
  }
}

async function fetchCredential(user: UserEntry): Promise<KubeCredential> {
  if (user.exec) return runPlugin(user.exec);
  return {
    token: user.tokenFile ? (await readFile(user.tokenFile, 'utf8')).trim() : user.token,
    cert: decodeData(user['client-certificate-data']),
    key: decodeData(user['client-key-data']),
    expiresAtMs: user.tokenFile ? Date.now() + TOKEN_FILE_LIFETIME_MS : Number.POSITIVE_INFINITY,
  };
}

export function createCredentialCache(user: UserEntry): CredentialCache {
  let cached: KubeCredential | undefined;
  let fetching: Promise<KubeCredential> | undefined;
  return {
    async current() {
      if (cached && cached.expiresAtMs > Date.now()) return cached;
      fetching ??= fetchCredential(user).finally(() => {
        fetching = undefined;
      });
      cached = await fetching;
      return cached;
    },
    reject(credential) {
      if (cached === credential) cached = undefined;
    },
  };
}
