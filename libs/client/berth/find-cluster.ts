import { X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { BerthError, invalid, messageOf, refuse } from '../../basics/errors/berth-error.ts';
import { readIfPresent } from '../../basics/files/private-files.ts';
import { overTls, parseEndpoints } from '../../basics/net/address.ts';
import { homeFiles, homeOf } from '../../basics/process/home.ts';
import { trimmedLines } from '../../basics/text/trim.ts';
import { type ClusterAccess, currentContext, LOCAL_CONTEXT, readContext } from './contexts.ts';

/** What is left out comes from the $BERTH_… variables, then the current context, then the cluster that runs in `home`. */
export interface ClusterChoice {
  /** One that "berth login" saved, or "local". The variables are then ignored. */
  readonly context?: string;
  /** "host:port", or several with commas between. No context is then used. */
  readonly address?: string;
  readonly token?: string;
  /** Its PEM text, a file of that, or its "sha256:…" fingerprint. Giving it turns TLS on for loopback too. */
  readonly ca?: string;
  /** Default: $BERTH_HOME, then ~/.berth. */
  readonly home?: string;
}

async function readSetting(given: string | undefined, path: string, whenMissing?: string): Promise<string> {
  const value = (given || (await readIfPresent(path))?.toString())?.trim();
  if (value) return value;
  const advice = 'start one with "berth up", or reach one with "berth login"';
  throw new BerthError('Unavailable', whenMissing || `no cluster is set up here (${path} is missing); ${advice}`);
}

/** Turns any of the ways to name a CA into its PEM text. */
export async function resolveAuthority(given: string, address: string): Promise<string> {
  if (/^sha256:/i.test(given)) return (await import('../../transport/trust/pinning.ts')).fetchAuthority(address, given);
  const isText = given.includes('-----BEGIN');
  const text = isText
    ? given
    : await readFile(given, 'utf8').catch((cause) => {
        throw new BerthError('InvalidArgument', `cannot read the cluster's CA: ${messageOf(cause)}`, { cause });
      });
  try {
    return new X509Certificate(trimmedLines(text).join('\n')).toString();
  } catch (cause) {
    throw new BerthError('InvalidArgument', `${isText ? 'the CA given' : given} is not a PEM certificate`, { cause });
  }
}

/** The context that a client would use. Undefined when it is given an address instead. */
export async function chosenContext({ home = homeOf(), context, address }: ClusterChoice): Promise<string | undefined> {
  if (context !== undefined) return context;
  if (address || process.env.BERTH_ADDRESS) return undefined;
  return process.env.BERTH_CONTEXT || currentContext(home);
}

function withVariables({ address, token, ca }: ClusterChoice): ClusterChoice {
  const { BERTH_ADDRESS, BERTH_TOKEN, BERTH_CA } = process.env;
  return { address: address || BERTH_ADDRESS, token: token || BERTH_TOKEN, ca: ca || BERTH_CA };
}

/** Keeps this home's admin token from being sent to another cluster, whose operator could then administer this one. */
async function checkIsOwnCluster(home: string, { address, ca }: Omit<ClusterAccess, 'token'>): Promise<void> {
  const file = homeFiles.authority(home);
  if (!(await readIfPresent(file)) || (await resolveAuthority(file, address)) === ca) return;
  refuse(`the CA given for ${address} is not that of the cluster in ${home}; set BERTH_TOKEN, or use "berth login"`);
}

/** Whatever is not given comes from the files of the cluster that runs in `home`. */
async function complete(home: string, given: ClusterChoice): Promise<ClusterAccess> {
  const address = await readSetting(given.address, homeFiles.address(home));
  const token = await readSetting(
    given.token,
    homeFiles.adminToken(home),
    given.address && `no token is known for ${address}; set BERTH_TOKEN, or use "berth login"`,
  );
  if (given.ca) {
    const ca = await resolveAuthority(given.ca, address);
    if (!given.token) await checkIsOwnCluster(home, { address, ca });
    return { address: overTls(address), token, ca };
  }
  const isOnLoopback = !parseEndpoints(address).some(({ secure }) => secure);
  // The address may be a tunnel to another cluster, so this home's CA is not assumed.
  if (isOnLoopback && given.address && given.token) return { address, token };
  const file = homeFiles.authority(home);
  if (await readIfPresent(file)) return { address, token, ca: await resolveAuthority(file, address) };
  if (isOnLoopback) return { address, token };
  refuse(`${address} needs TLS; set BERTH_CA to the cluster's ca.crt or its fingerprint, or use "berth login"`);
}

/** For agents and routers, which must not change clusters when their machine's user does. */
export function findClusterWithoutContexts(home: string): Promise<ClusterAccess> {
  return complete(home, withVariables({}));
}

export async function findCluster({ home = homeOf(), ...choice }: ClusterChoice): Promise<ClusterAccess> {
  if (choice.context !== undefined && choice.address) {
    invalid('give a context or an address, not both');
  }
  const name = await chosenContext({ ...choice, home });
  const given = choice.context === undefined ? withVariables(choice) : choice;
  if (name === undefined || name === LOCAL_CONTEXT) return complete(home, given);
  const saved = await readContext(home, name);
  return complete(home, { address: saved.address, token: given.token || saved.token, ca: given.ca || saved.ca });
}
