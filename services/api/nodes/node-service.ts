import { create } from '@bufbuild/protobuf';
import { RecoveryService } from '../../../gen/berth/internal/v1/backup_pb.ts';
import { type JoiningNode, NodeService, SnapshotService } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { type Node, NodeSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { BerthError, invalid } from '../../../libs/basics/errors/berth-error.ts';
import { admit } from '../../../libs/decisions/kinds/admit.ts';
import { nodeCredentialKey } from '../../../libs/model/nodes/credential.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject, targetOf } from '../../../libs/model/resources/object-operations.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { checkNodeSkew } from '../../../libs/transport/service/version-skew.ts';
import { decodeObject } from '../../../libs/transport/store/objects.ts';
import { check } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { access } from '../auth/access.ts';
import { deny, newToken, nodeNameOf, putCredential } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { clusterIdOf } from '../resources/first-start.ts';
import { CONFLICT_ROUNDS_MAX, checkBatchSize } from '../resources/limits.ts';
import { podConfig } from './pod-config.ts';

/** The write that makes a joining machine's Node, or adds its labels to one that exists. */
export function admitNode(
  { name, labels, version }: JoiningNode,
  existing: Node | undefined,
): { operation: Operation; uid: string } {
  const stored = existing ? metaOf(existing) : newMetadata({ name });
  const metadata = { ...stored, labels: { ...labels, ...stored.labels } };
  const node = { ...(existing ?? create(NodeSchema, { spec: {} })), metadata };
  const problem = admit(node, existing).problems.find(({ warning }) => !warning);
  if (problem) invalid(`node ${JSON.stringify(name)}: ${problem.field}: ${problem.message}`);
  checkNodeSkew(name, version);
  const unchanged = existing && Object.keys(metadata.labels).length === Object.keys(stored.labels).length;
  return { operation: unchanged ? check(targetOf(node)) : putObject(node), uid: metadata.uid };
}

async function join(store: Store, nodes: readonly JoiningNode[]): Promise<string[]> {
  checkBatchSize(nodes.length);
  const joining = nodes.map((node) => ({ node, token: newToken(nodeCredentialKey(node.name)) }));
  let remaining = joining;
  for (let round = 0; remaining[0] !== undefined; round++) {
    if (round === CONFLICT_ROUNDS_MAX) throw new BerthError('Aborted', `node ${remaining[0].node.name} keeps changing`);
    const keys = remaining.map(({ node }) => ({ collection: kinds.Node.collection, key: node.name }));
    const entries = await store.get(keys);
    const transactions = remaining.map(({ node, token }, index) => {
      const { operation, uid } = admitNode(node, entries[index] && decodeObject(kinds.Node, entries[index]));
      return [operation, putCredential(token, { role: 'node', subject: node.name, subjectUid: uid })];
    });
    const results = await store.commit(transactions);
    remaining = remaining.filter((_, index) => results[index]?.revision === 0n);
  }
  return joining.map(({ token }) => token);
}

export function serveNodes({ server, store, channelTo }: Api): void {
  const recovery = createClient(RecoveryService, channelTo('pod-source'));
  const snapshots = createClient(SnapshotService, channelTo('pod-source'));
  const needs: Needs<typeof NodeService> = {
    join: access('create', 'nodes/token'),
    getPodConfig: (pod) => access('get', 'pods/config', pod),
    reportHoldings: access('create', 'nodes/holdings'),
    getSnapshot: access('get', 'nodes/snapshot'),
  };
  server.add(NodeService, needs, {
    async join({ nodes, clusterId: known }) {
      const clusterId = await clusterIdOf(store);
      if (known !== '' && known !== clusterId) {
        deny('its home folder belongs to another cluster; give it another BERTH_HOME');
      }
      return { tokens: await join(store, nodes), clusterId };
    },
    getPodConfig: (pod, { caller }) => podConfig(store, nodeNameOf(caller), keyOf(pod)),
    async reportHoldings({ held }, { caller }) {
      const { snapshot } = await recovery.takeHoldings({ node: nodeNameOf(caller), held });
      return { snapshot };
    },
    async getSnapshot(_request, { caller }) {
      const { snapshot } = await snapshots.buildSnapshot({ node: nodeNameOf(caller) });
      return { snapshot };
    },
  });
}
