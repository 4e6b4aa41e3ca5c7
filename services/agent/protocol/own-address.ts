import { networkInterfaces } from 'node:os';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { parseEndpoints } from '../../../libs/basics/net/address.ts';
import { sourceFor } from '../../../libs/basics/net/source-address.ts';

const LOOKUP_TIMEOUT_MS = 3_000;

export function isOwnAddress(address: string): boolean {
  return Object.values(networkInterfaces()).some((all) => all?.some((each) => each.address === address));
}

/** The address of the interface that leads to the API, if one does. */
export async function addressTowards(apiAddresses: readonly string[]): Promise<string | undefined> {
  const sources = parseEndpoints(apiAddresses.join()).map(({ host, port }) => sourceFor(host, port));
  const found = Promise.any(sources).catch(() => undefined);
  return (await settlesWithin(LOOKUP_TIMEOUT_MS, found)) ? found : undefined;
}
