import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

export function homeOf(environment: NodeJS.ProcessEnv = process.env): string {
  return resolve(environment.BERTH_HOME || join(homedir(), '.berth'));
}

/** Files in the home folder that more than one part of Berth reads. */
export const homeFiles = {
  /** The API's "host:port". */
  address: (home: string): string => join(home, 'address'),
  /** The local router's "host:port", written by `berth up`. */
  httpAddress: (home: string): string => join(home, 'http-address'),
  /** Where the local router listens, written by the router for the agent and api. */
  routerListeners: (home: string): string => join(home, 'router', 'listeners.json'),
  adminToken: (home: string): string => join(home, 'admin.token'),
  keys: (home: string): string => join(home, 'cluster.keys'),
  /** The certificate of the cluster's authority, for clients to trust. */
  authority: (home: string): string => join(home, 'ca.crt'),
};
