import { join } from 'node:path';
import type { JoiningNode } from '../../../gen/berth/internal/v1/node_pb.ts';
import { createScope, settlesWithin } from '../../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { CALL_TIMEOUT_MS, type CallOptions, type Channel } from '../../../libs/transport/rpc/client.ts';
import { type AgentContext, joinNodes } from './join.ts';

export interface Membership {
  /** Calls as this node. One that joined with an administrator's token joins again when its own is refused. */
  readonly api: Channel;
  /** The same, to one replica. The caller closes it. */
  apiAt(address: string): Channel;
  /** Resolves once the node has a token, which needs no server if one was saved. */
  joined(): Promise<unknown>;
}

export function createMembership(context: AgentContext, node: JoiningNode, folder: string): Membership {
  if (context.nodeApi) {
    const apiAt = (address: string): Channel => createChannel({ address, token: context.joinToken, ca: context.ca });
    return { api: context.nodeApi, apiAt, joined: async () => {} };
  }
  const channel = createChannel({ address: context.apiAddress, token: context.joinToken, ca: context.ca });
  const open = createScope();
  const tokenFile = join(folder, 'node.token');
  const labelsFile = join(folder, 'labels.json');
  const clusterFile = join(folder, 'cluster.id');
  const labels = JSON.stringify(node.labels);
  let current: Promise<string> | undefined;

  async function joinAndSave(): Promise<string> {
    const request = { nodes: [node], clusterId: (await readIfPresent(clusterFile))?.toString() };
    const { tokens, clusterId } = await joinNodes(request, { channel, log: context.log, signal: open.signal });
    const [token = ''] = tokens;
    await writePrivateFile(clusterFile, clusterId);
    await writePrivateFile(tokenFile, token);
    // The labels are written last, since they mark the saved token as belonging to this join.
    await writePrivateFile(labelsFile, labels);
    return token;
  }

  async function loadOrJoin(): Promise<string> {
    const saved = (await readIfPresent(tokenFile))?.toString().trim();
    // Labels travel only with a join.
    return saved && (await readIfPresent(labelsFile))?.toString() === labels ? saved : joinAndSave();
  }

  function useToken(token: Promise<string>): Promise<string> {
    current = token;
    token.catch(() => {
      if (current === token) current = undefined;
    });
    return token;
  }

  const token = (): Promise<string> => current ?? useToken(loadOrJoin());
  /** Many calls may be refused at once, and only the first joins again. */
  const replace = (refused: Promise<string>): Promise<string> =>
    current === refused ? useToken(joinAndSave()) : token();

  async function withToken(options: CallOptions, pending: Promise<string>): Promise<CallOptions> {
    if (await settlesWithin(options.timeoutMs ?? CALL_TIMEOUT_MS, pending)) return { ...options, token: await pending };
    throw new BerthError('Unavailable', `${node.name} has not joined the cluster yet`);
  }

  function asNode(to: Channel): Channel {
    return {
      async unary(method, request, options) {
        const used = token();
        const first = await withToken(options, used);
        try {
          return await to.unary(method, request, first);
        } catch (error) {
          if (!hasCode(error, 'Unauthenticated')) throw error;
          return to.unary(method, request, await withToken(options, replace(used)));
        }
      },
      async *stream(method, request, options) {
        const used = token();
        const first = await withToken(options, used);
        try {
          yield* to.stream(method, request, first);
        } catch (error) {
          // A stream's requests cannot be replayed, so only the next call gains from the new token.
          if (hasCode(error, 'Unauthenticated')) void replace(used);
          throw error;
        }
      },
      close: to.close,
    };
  }

  return {
    joined: token,
    apiAt: (address) => asNode(createChannel({ address, token: '', ca: context.ca })),
    api: {
      ...asNode(channel),
      close() {
        open.abort();
        channel.close();
      },
    },
  };
}
