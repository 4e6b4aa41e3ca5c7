import type { Secret } from '../../../../../gen/berth/v1/config_pb.ts';

export interface RegistryCredentials {
  readonly username: string;
  readonly password: string;
  readonly serveraddress: string;
}

interface Login {
  readonly username?: string;
  readonly password?: string;
  readonly auth?: string;
}

const HUB = 'docker.io';

/** Without a tag, Docker would pull every tag of the repository. */
export function withTag(image: string): string {
  return /[:@][^/]*$/.test(image) ? image : `${image}:latest`;
}

/** The registry and the repository's path, as in ["docker.io", "library", "redis"]. */
function locationOf(image: string): string[] {
  const parts = withTag(image)
    .replace(/@.*$/, '')
    .replace(/:[^:/]*$/, '')
    .split('/');
  if (parts.length === 1) return [HUB, 'library', ...parts];
  return /[.:]|^localhost$/.test(parts[0] ?? '') ? parts : [HUB, ...parts];
}

/** Also keeps the name safe as a part of a URL's path. */
export function isImageName(image: string): boolean {
  const [, ...repository] = locationOf(image);
  return /^[a-zA-Z0-9][\w.:/@-]*$/.test(image) && !/\.\.|[:/@]$/.test(image) && !/[A-Z]/.test(repository.join());
}

/** A login's key, which may be a URL, in the same form. */
function scopeOf(key: string): string[] {
  const bare = key.replace(/^https?:\/\//, '').replace(/(\/v[12])?\/?$/, '');
  return bare.replace(/^(index|registry-1)\.docker\.io(?=\/|$)/, HUB).split('/');
}

function covers([host = '', ...path]: string[], [registry = '', ...repository]: string[]): boolean {
  const labels = registry.split('.');
  const wanted = host.split('.');
  const sameHost =
    wanted.length === labels.length && wanted.every((label, at) => label === '*' || label === labels[at]);
  return sameHost && path.every((part, at) => part === repository[at]);
}

/** Undefined when the Secret is no Docker configuration. The parser's own message could quote a password. */
export function loginsIn({ data }: Secret): [key: string, login: Login][] | undefined {
  const read = (bytes: Uint8Array | undefined) => JSON.parse(new TextDecoder().decode(bytes));
  try {
    const logins: unknown = data['.dockercfg'] ? read(data['.dockercfg']) : read(data['.dockerconfigjson']).auths;
    return typeof logins === 'object' && logins !== null ? Object.entries(logins) : undefined;
  } catch {
    return undefined;
  }
}

/** The logins in `secrets` that are meant for this image's registry, the most specific first. */
export function credentialsFor(image: string, secrets: readonly Secret[]): RegistryCredentials[] {
  const location = locationOf(image);
  return secrets
    .flatMap((secret) => loginsIn(secret) ?? [])
    .filter(([key]) => covers(scopeOf(key), location))
    .sort(([a], [b]) => scopeOf(b).length - scopeOf(a).length)
    .map(([, login]) => {
      const [, username, password] =
        /^([^:]*):(.*)$/s.exec(Buffer.from(`${login?.auth ?? ''}`, 'base64').toString()) ?? [];
      return {
        username: username ?? login?.username ?? '',
        password: password ?? login?.password ?? '',
        serveraddress: location[0] ?? HUB,
      };
    });
}
