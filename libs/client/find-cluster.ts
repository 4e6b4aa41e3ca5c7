import { X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { BerthError, messageOf } from '../errors/berth-error.ts';
import { overTls, parseEndpoints } from '../rpc/address.ts';
import { homeFiles, homeOf, readIfPresent } from '../service/home.ts';

export interface ClusterChoice {
  /** "host:port", or several with commas between. Default: $BERTH_ADDRESS, then the address in the home folder. */
  readonly address?: string;
  /** Default: $BERTH_TOKEN, then the administrator's token in the home folder. */
  readonly token?: string;
  /**
   * The cluster's CA: its PEM text, a file of that, or its "sha256:…" fingerprint. Giving it turns TLS on for
   * loopback too. Default: $BERTH_CA, then ca.crt in the home folder.
   */
  readonly ca?: string;
  /** Default: $BERTH_HOME, then ~/.berth. */
  readonly home?: string;
}

export interface ClusterAccess {
  readonly address: string;
  readonly token: string;
  /** In PEM. Missing when no address uses TLS. */
  readonly ca?: string;
}

async function readSetting(given: string | undefined, path: string): Promise<string> {
  const value = given || (await readIfPresent(path))?.toString().trim();
  if (value) return value;
  throw new BerthError('Unavailable', `no cluster is set up here (${path} is missing); start one with "berth up"`);
}

/** Turns any of the ways to name a CA into its PEM text. */
export async function resolveAuthority(given: string, address: string): Promise<string> {
  if (/^sha256:/i.test(given)) return (await import('../trust/pinning.ts')).fetchAuthority(address, given);
  const isText = given.includes('-----BEGIN');
  const text = isText
    ? given
    : await readFile(given, 'utf8').catch((cause) => {
        throw new BerthError('InvalidArgument', `cannot read the cluster's CA: ${messageOf(cause)}`, { cause });
      });
  try {
    return new X509Certificate(text.trim().replace(/\s*\n\s*/g, '\n')).toString();
  } catch (cause) {
    throw new BerthError('InvalidArgument', `${isText ? 'the CA given' : given} is not a PEM certificate`, { cause });
  }
}

export async function findCluster({ home = homeOf(), ...choice }: ClusterChoice): Promise<ClusterAccess> {
  const address = await readSetting(choice.address ?? process.env.BERTH_ADDRESS, homeFiles.address(home));
  const token = await readSetting(choice.token ?? process.env.BERTH_TOKEN, homeFiles.adminToken(home));
  const ca = choice.ca ?? process.env.BERTH_CA;
  if (ca) return { address: overTls(address), token, ca: await resolveAuthority(ca, address) };
  if (!parseEndpoints(address).some(({ secure }) => secure)) return { address, token };
  const file = homeFiles.authority(home);
  if (await readIfPresent(file)) return { address, token, ca: await resolveAuthority(file, address) };
  throw new BerthError(
    'FailedPrecondition',
    `${address} needs TLS; set BERTH_CA to the cluster's ca.crt or its fingerprint, or use "berth login"`,
  );
}
