import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { BerthError, errnoOf } from '../../basics/errors/berth-error.ts';
import type { ExecPlugin, UserEntry } from './kubeconfig.ts';

/** The kubelet replaces a token file well before the token expires. */
const TOKEN_FILE_LIFETIME_MS = 60_000;
const PLUGIN_TIMEOUT_MS = 30_000;

export interface Credential {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly expiresAtMs: number;
}

export interface Credentials {
  current(): Promise<Credential>;
  /** Says that the server turned this one down, so that another is fetched. */
  reject(credential: Credential): void;
}

export const decodeData = (data: string | undefined): string | undefined =>
  data ? Buffer.from(data, 'base64').toString() : undefined;

async function runPlugin({ apiVersion, command, args, env }: ExecPlugin): Promise<Credential> {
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
    // What it printed may be a credential, so none of it is passed on.
    const cause = errnoOf(error) ?? 'it failed, or printed no ExecCredential';
    throw new BerthError('Unauthenticated', `cannot log in with ${command}: ${cause}`);
  }
}

async function fetchCredential(user: UserEntry): Promise<Credential> {
  if (user.exec) return runPlugin(user.exec);
  return {
    token: user.tokenFile ? (await readFile(user.tokenFile, 'utf8')).trim() : user.token,
    cert: decodeData(user['client-certificate-data']),
    key: decodeData(user['client-key-data']),
    expiresAtMs: user.tokenFile ? Date.now() + TOKEN_FILE_LIFETIME_MS : Number.POSITIVE_INFINITY,
  };
}

export function createCredentials(user: UserEntry): Credentials {
  let held: Credential | undefined;
  let fetching: Promise<Credential> | undefined;
  return {
    async current() {
      if (held && held.expiresAtMs > Date.now()) return held;
      fetching ??= fetchCredential(user).finally(() => {
        fetching = undefined;
      });
      held = await fetching;
      return held;
    },
    reject(credential) {
      if (held === credential) held = undefined;
    },
  };
}
