import {
  type DialRequest,
  DialRequestSchema,
  UsageQuerySchema,
  UsageReportSchema,
} from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import type { DiskTask } from '../../../gen/berth/internal/v1/transfer_pb.ts';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import type { LocalNode } from '../node/local-node.ts';
import { answer, type PerformTask, type Tunnel } from './answer.ts';
import { performTask } from './tasks.ts';
import { createUsageReader } from './usage.ts';

const SESSIONS_MAX = 256;

interface AccessOptions {
  /** A channel to one api replica, with the node's token. */
  apiAt(address: string): Channel;
  readonly signal: AbortSignal;
  /** Serves the sessions that concern a volume and no pod. */
  onDisk?(task: DiskTask, tunnel: Tunnel): Promise<number>;
}

/** Serves api's sessions (logs, exec, copies) and usage queries, until `signal` aborts. */
export async function serveAccess(node: LocalNode, { apiAt, signal, onDisk }: AccessOptions): Promise<void> {
  const readUsage = createUsageReader(node.pods);
  const answering = new Set<string>();
  let sessions = 0;

  const perform: PerformTask = async (task, tunnel) => {
    if (sessions >= SESSIONS_MAX) {
      const message = `node ${node.name} has ${SESSIONS_MAX} sessions open, which is its limit`;
      throw new BerthError('ResourceExhausted', message);
    }
    sessions++;
    try {
      if (task.work.case === 'disk' && onDisk) return await onDisk(task.work.value, tunnel);
      return await performTask(node, task, tunnel);
    } finally {
      sessions--;
    }
  };

  /** The node's usual api address is tried first: it is known to work, and with one replica it is always right. */
  async function callBack({ sessionId, apiAddress }: DialRequest): Promise<void> {
    const call = { sessionId, perform, log: node.log, signal };
    if ((await answer(node.api, call)) || signal.aborted) return;
    const replica = apiAt(apiAddress);
    await answer(replica, call).finally(() => replica.close());
  }

  const subscriptions = [
    node.bus.subscribe(subjects.node(node.name, 'access'), async ({ data }) => {
      const request = fromBinary(DialRequestSchema, data);
      // Up to twice the limit, api is still called, so that the user is told why the session is refused.
      if (answering.has(request.sessionId) || answering.size >= 2 * SESSIONS_MAX) return;
      answering.add(request.sessionId);
      await callBack(request).finally(() => answering.delete(request.sessionId));
    }),
    node.bus.subscribe(subjects.node(node.name, 'usage'), async (message) => {
      message.respond(toBinary(UsageReportSchema, await readUsage(fromBinary(UsageQuerySchema, message.data))));
    }),
  ];
  await untilAborted(signal);
  for (const unsubscribe of subscriptions) unsubscribe();
}
