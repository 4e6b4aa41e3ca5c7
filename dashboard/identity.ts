import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { TokenInfo } from '../gen/berth/v1/token_service_pb.ts';

/** The token that signed in. The API enforces its rights; the pages use this only to offer nothing that would be refused. */
export const Identity = createContext<TokenInfo | undefined>(undefined);

/** True for administrators and viewers, and false for tenants. */
export const useSeesCluster = (): boolean => useContext(Identity)?.scope === undefined;

export function mayWrite(info: TokenInfo | undefined): boolean {
  const roles = info?.scope?.roles ?? [];
  return !info?.viewer && (roles.length === 0 || roles.includes('base'));
}
