import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { NamespaceSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { NetworkSchema, NetworkSpecSchema } from '../../../gen/berth/v1/pod_network_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { readOrCreateSecret } from '../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../libs/basics/process/home.ts';
import { flagOf } from '../../../libs/basics/process/settings.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { RANGE_FIELDS, type Ranges } from '../../../libs/model/network/ranges.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { newCredentialKey, newToken, putCredential } from '../auth/credentials.ts';
import type { Api } from '../context.ts';

/** The default namespace is made with the store and never deleted, so its uid names the cluster. */
export async function clusterIdOf(store: Store): Promise<string> {
  return (await store.getObject(kinds.Namespace, DEFAULT_NAMESPACE))?.metadata?.uid ?? '';
}

/** A mistyped --store would otherwise look like a cluster whose every pod has been deleted. */
async function checkSameCluster(home: string, store: Store): Promise<void> {
  const id = await clusterIdOf(store);
  if ((await readOrCreateSecret(join(home, 'cluster.id'), () => id)) === id) return;
  throw new BerthError(
    'FailedPrecondition',
    `${home} belongs to another cluster than the one in this store; use the --store it had, or another BERTH_HOME`,
  );
}

/** One transaction makes both, so only a new cluster gets a Network: any other has the namespace already. */
export async function ensureFirstObjects(home: string, { store, completeRanges }: Api): Promise<void> {
  const namespace = create(NamespaceSchema, { metadata: newMetadata({ name: DEFAULT_NAMESPACE }) });
  const ranges = await completeRanges(create(NetworkSpecSchema), []);
  const metadata = newMetadata({ name: NETWORK_NAME });
  const network = create(NetworkSchema, { metadata, spec: { mode: 'Enabled', ...ranges } });
  await store.commit([[putObject(namespace), putObject(network)]]);
  await checkSameCluster(home, store);
}

/** The settings choose only a new Network's ranges. One that is given and has no effect must not pass in silence. */
export async function warnOfUnusedRanges({ store, log }: Api, given: Ranges): Promise<void> {
  const stored = (await store.getObject(kinds.Network, NETWORK_NAME))?.spec;
  const unused = RANGE_FIELDS.filter((name) => stored && given[name] && given[name] !== stored[name]);
  if (unused.length === 0) return;
  log.warn({ flags: unused.map(flagOf) }, 'the Network keeps its ranges; change them with "berth network enable"');
}

/** Whoever can read the home folder is an administrator: its token is made if missing, and honoured on every start. */
export async function honourAdminToken(home: string, store: Store): Promise<void> {
  const path = homeFiles.adminToken(home);
  const token = await readOrCreateSecret(path, () => newToken(newCredentialKey('admin')));
  if (!/^admin\/\w+:[\w-]{32,}$/.test(token)) {
    throw new BerthError('FailedPrecondition', `${path} holds no administrator's token; remove it to get a new one`);
  }
  await store.write([putCredential(token, { role: 'admin', subject: 'admin' })]);
}
