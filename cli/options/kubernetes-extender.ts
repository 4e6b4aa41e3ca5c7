import type { Command } from 'commander';
import { joinHostPort } from '../../libs/basics/net/address.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import { flagOf, type ValuesOf } from '../../libs/basics/process/settings.ts';
import type { RunningService } from '../../libs/transport/service/service.ts';
import { checkClosed, processSettings } from '../../server/settings.ts';
import { settings } from '../../services/storage-extender/kubernetes/settings.ts';
import { readSettings } from './settings.ts';

/** As for Kubernetes' own components. A busy API server can take seconds, and a lost lease means listing again. */
const LEASE_TTL = '15s';

/** How to start storage-extender for a Kubernetes cluster, or undefined if it is to serve Berth's own. */
export function kubernetesExtender(
  command: Command,
  common: ValuesOf<typeof processSettings>,
): ((log: Logger) => Promise<RunningService>) | undefined {
  const given = (key: string): boolean => command.opts()[key] !== undefined;
  const { kubeconfig, inCluster } = settings;
  const choice = readSettings(command, { kubeconfig, inCluster });
  if (choice.kubeconfig === '' && !choice.inCluster) {
    const stray = Object.keys(settings).find(given);
    if (stray) command.error(`error: ${flagOf(stray)} needs --kubeconfig or --in-cluster`);
    return undefined;
  }
  const values = readSettings(command, settings);
  const { tlsCert, tlsKey, tlsClientCa } = values;
  if (values.kubeconfig && values.inCluster) command.error('error: give --kubeconfig or --in-cluster, not both');
  if (given('nats')) command.error('error: for Kubernetes the extender runs alone, without --nats');
  if ((tlsCert || tlsKey || tlsClientCa) && !(tlsCert && tlsKey)) {
    command.error('error: HTTPS needs both --tls-cert and --tls-key');
  }
  // Its callers send no token, so only their certificates can close the port.
  if (tlsClientCa === '') checkClosed(common, joinHostPort(common.host, values.port));
  const { host, leaseTtl: leaseTtlMs } = readSettings(command, processSettings, { leaseTtl: LEASE_TTL });
  return async (log) =>
    (await import('../../services/storage-extender/kubernetes/main.ts')).start({ log, host, leaseTtlMs }, values);
}
