import { readIfPresent, writePrivateFile } from '../../basics/files/private-files.ts';
import { homeFiles } from '../../basics/process/home.ts';

/** Where a machine's router listens. The kernel opens node ports at the same address. */
export interface RouterListeners {
  /** The address that faces outward. It may be loopback, or 0.0.0.0 for all. */
  readonly host: string;
  /** HTTP, and then HTTPS, unless that is a free port which has not been picked yet. */
  readonly ports: readonly number[];
}

export function saveRouterListeners(home: string, listeners: RouterListeners): Promise<void> {
  return writePrivateFile(homeFiles.routerListeners(home), JSON.stringify(listeners));
}

/** Undefined where no router has run. */
export async function readRouterListeners(home: string): Promise<RouterListeners | undefined> {
  const saved = await readIfPresent(homeFiles.routerListeners(home));
  return saved && JSON.parse(saved.toString());
}
