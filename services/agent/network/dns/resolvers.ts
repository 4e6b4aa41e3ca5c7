import { resolverLimits } from '../../../../libs/model/network/resolver-limits.ts';
import { parseResolvConf, readResolvConf } from './resolv-conf.ts';

const REREAD_MS = 1000;

export interface Resolver {
  readonly host: string;
  readonly port: number;
}

/** The machine's resolvers. The file is read on demand, since a watch would miss a change behind a link or a mount. */
export function followResolvers(): () => Promise<readonly Resolver[]> {
  let last: { atMs: number; resolvers: Promise<Resolver[]> } | undefined;
  async function read(): Promise<Resolver[]> {
    const { nameservers } = parseResolvConf(await readResolvConf());
    return nameservers.slice(0, resolverLimits.nameservers).map((host) => ({ host, port: 53 }));
  }
  return () => {
    const atMs = performance.now();
    if (!last || atMs - last.atMs >= REREAD_MS) last = { atMs, resolvers: read() };
    return last.resolvers;
  };
}
