import { create } from '@bufbuild/protobuf';
import { BackupTargetSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import {
  type ListBackupsRequest,
  type ListBackupsResponse,
  ListBackupsResponseSchema,
} from '../../../../gen/berth/v1/volume_service_pb.ts';
import { fromBinary } from '../../../../libs/basics/codec/codec.ts';
import { invalid, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, keyOf } from '../../../../libs/model/resources/metadata.ts';
import type { CallContext } from '../../../../libs/transport/rpc/server.ts';
import { type Caller, deny } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { type StreamBroker, stdoutOf } from '../stream-broker.ts';
import { repositoryAccess } from './repository-access.ts';

/** Messages call the credentials in a request by this name. */
const GIVEN_SECRET = 'given';

/** The node that is named; else the claim's, since a folder may be on that node alone; else any that can do it. */
async function chooseNode({ store, caches }: Api, named: string, claimKey: string): Promise<string> {
  const [nodes, disks] = await Promise.all([caches.informer(kinds.Node), caches.informer(kinds.NodeLocalStorage)]);
  await Promise.all([nodes.catchUp(), disks.catchUp()]);
  const hasRestic = (name: string): boolean => disks.items.get(name)?.status?.hasRestic ?? false;
  const isReady = (name: string): boolean =>
    findCondition(nodes.items.get(name)?.status?.conditions, 'Ready')?.status === 'True';
  if (named && !nodes.items.has(named)) refuse(`there is no node ${named}`);
  if (named) return hasRestic(named) ? named : refuse(`restic is not installed on ${named}, or its agent is too old`);
  const own = (await store.getObject(kinds.PersistentVolumeClaim, claimKey))?.status?.node ?? '';
  const able = [own, ...disks.items.keys()].find((name) => hasRestic(name) && isReady(name));
  return able ?? refuse('restic is not installed on any node that is ready');
}

/** Has a node read a repository. The credentials go to it over its own call to api, and never over the bus. */
export async function listBackups(
  api: Api,
  broker: StreamBroker,
  request: ListBackupsRequest,
  { caller, signal }: CallContext<Caller>,
): Promise<ListBackupsResponse> {
  const { source: asked = invalid('source is required'), secretData } = request;
  if (request.node && caller.scope) deny('only an administrator may choose the node');
  const data = Object.keys(secretData).length > 0 ? secretData : undefined;
  const target = data ? create(BackupTargetSchema, { to: asked.target?.to, secretName: GIVEN_SECRET }) : asked.target;
  const source = { ...asked, target, snapshot: '', policy: '' };
  const repository = await repositoryAccess(api, { namespace: request.namespace || DEFAULT_NAMESPACE, source, data });
  const node = await chooseNode(api, request.node, keyOf({ namespace: source.namespace, name: source.claim }));
  const task = { work: { case: 'disk' as const, value: { listBackups: repository } } };
  for await (const { data: answer } of stdoutOf(broker.open({ node, task, signal }))) {
    return { ...fromBinary(ListBackupsResponseSchema, answer), node };
  }
  return refuse(`${node} gave no answer`);
}
