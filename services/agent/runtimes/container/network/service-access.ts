import assert from 'node:assert';
import { join } from 'node:path';
import type Docker from 'dockerode';
import { settlesWithin } from '../../../../../libs/basics/async/wait.ts';
import { openRoutesCache, type RoutesCache } from '../../../../../libs/model/routes/routes-cache.ts';
import type { PodIdentity, RuntimeContext } from '../../runtime.ts';

/** After this wait, a node that has no routes yet starts its pods anyway. They get the names of Services later. */
const FIRST_ROUTES_WAIT_MS = 3_000;

/** One way for containers to reach Services. */
export interface ServiceAccess {
  /** Serves a pod whose sandbox is running, until `leave`. Resolves to its /etc/hosts, if it is given one. */
  join(pod: PodIdentity, sandbox: Docker.ContainerInspectInfo): Promise<string | undefined>;
  leave(pod: PodIdentity): Promise<void>;
  /** Works until `signal` aborts, then lets go of every pod. */
  run(signal: AbortSignal): Promise<void>;
}

/** The sandbox's address and gateway on the engine's network. They are empty under some engines without root. */
export function addressesOf({ NetworkSettings }: Docker.ContainerInspectInfo): { address: string; gateway: string } {
  const [network] = Object.values(NetworkSettings.Networks ?? {});
  return { address: network?.IPAddress ?? '', gateway: network?.Gateway ?? '' };
}

/** Follows the routes until `signal` aborts, and has `create` serve them to containers. */
export async function startServiceAccess(
  { containers, folder, log }: RuntimeContext,
  create: (routes: RoutesCache) => ServiceAccess,
  signal: AbortSignal,
): Promise<{ access: ServiceAccess; stopped: Promise<unknown> }> {
  assert(containers, 'a node that only stops its pods serves them nothing');
  const { bus, api } = containers;
  const routes = await openRoutesCache({ bus, channel: api, file: join(folder, 'routes'), log });
  const access = create(routes);
  const stopped = Promise.all([routes.run(signal), access.run(signal)]);
  await settlesWithin(FIRST_ROUTES_WAIT_MS, routes.loaded);
  return { access, stopped };
}
