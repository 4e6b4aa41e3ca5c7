import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { TenantScope } from '../gen/berth/v1/token_service_pb.ts';

/** Undefined for an administrator. It only keeps from offering what the API would refuse. */
export const Scope = createContext<TenantScope | undefined>(undefined);

export const useIsAdministrator = (): boolean => useContext(Scope) === undefined;

export function mayWrite(scope: TenantScope | undefined): boolean {
  return scope === undefined || scope.roles.length === 0 || scope.roles.includes('base');
}
