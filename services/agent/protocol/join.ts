import { hostname } from 'node:os';
import { create } from '@bufbuild/protobuf';
import {
  type JoiningNode,
  JoiningNodeSchema,
  type JoinResponse,
  NodeService,
} from '../../../gen/berth/internal/v1/node_pb.ts';
import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import type { RoutesCache } from '../../../libs/model/routes/routes-cache.ts';
import type { AuthoritySource } from '../../../libs/transport/rpc/channel.ts';
import { type Channel, createClient } from '../../../libs/transport/rpc/client.ts';
import type { ServiceContext } from '../../../libs/transport/service/service.ts';

export const JOIN_RETRY = { firstMs: 100, maxMs: 7_000 };

export type AgentContext = Pick<ServiceContext, 'bus' | 'log' | 'home' | 'host'> & {
  readonly apiAddress: string;
  /** Missing only if the API is in this process. */
  readonly ca?: AuthoritySource;
  /** An administrator's token, with which the node joins. When `nodeApi` is given, it is the node's own token. */
  readonly joinToken: string;
  /** For a machine that has been enrolled: calls as its node. */
  readonly nodeApi?: Channel;
  /** Those of a router in the same process. */
  readonly routes?: RoutesCache;
};

/** The machine in Kubernetes' words, which are Go's. */
export const PLATFORM = {
  operatingSystem: process.platform,
  architecture: process.arch === 'x64' ? 'amd64' : process.arch,
};

export function ownNodeName(): string {
  return hostname()
    .toLowerCase()
    .replace(/[^a-z0-9.-]+/g, '-');
}

export function joiningNode(name: string, labels: Readonly<Record<string, string>>): JoiningNode {
  const wellKnown = {
    // A label's value is shorter than a node's name may be.
    'kubernetes.io/hostname': name.slice(0, 63).replace(/[.-]+$/, ''),
    'kubernetes.io/os': PLATFORM.operatingSystem,
    'kubernetes.io/arch': PLATFORM.architecture,
  };
  return create(JoiningNodeSchema, { name, labels: { ...wellKnown, ...labels }, version: packageVersion() });
}

/** Joins the nodes, which gives each its own token. Keeps trying while `api` cannot answer, and fails if it refuses. */
export async function joinNodes(
  { nodes, clusterId }: { nodes: JoiningNode[]; clusterId?: string },
  { channel, log, signal }: { channel: Channel; log: Logger; signal: AbortSignal },
): Promise<JoinResponse> {
  for (let failures = 1; ; failures++) {
    try {
      return await createClient(NodeService, channel).join({ nodes, clusterId }, { signal });
    } catch (cause) {
      if (signal.aborted) throw cause;
      if (hasCode(cause, 'Unauthenticated', 'PermissionDenied', 'InvalidArgument', 'FailedPrecondition')) {
        throw new BerthError(cause.code, `${nodes[0]?.name} cannot join: ${cause.message}`, { cause });
      }
      const delayMs = backoffMs(failures, JOIN_RETRY);
      log[delayMs < JOIN_RETRY.maxMs ? 'debug' : 'warn']({ err: cause }, 'cannot join yet');
      await sleep(delayMs, signal);
    }
  }
}
