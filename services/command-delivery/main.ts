import { StepSecretService } from '../../gen/berth/internal/v1/commands_pb.ts';
import type { Operation } from '../../gen/berth/v1/operation_pb.ts';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { startEventRecorder } from '../../libs/model/resources/event-recorder.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { DELIVERY_ROLE } from '../../libs/transport/commands/protocol.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import { announceLeader, createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import {
  createTermSlot,
  electionFor,
  type RunningService,
  type ServiceContext,
  servicesOnly,
} from '../../libs/transport/service/service.ts';
import { createRestoreHold } from '../../libs/transport/store/restores.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import type { DeliveryContext } from './context.ts';
import { startAgentLink } from './nodes/agent-link.ts';
import { createNodeDrainer } from './nodes/drains.ts';
import { startRunner } from './operations/runner.ts';
import { handlersFor, type LeaderContext, secretHandlersFor } from './rpc/handlers.ts';
import { createUnstoredCalls } from './rpc/unstored-calls.ts';
import type { DeliverySettings } from './settings.ts';

/**
 * Runs Operations on nodes. A call arrives in `rpc`; `operations` takes an Operation through its steps; `steps` runs
 * one step on many nodes; `nodes` talks to the agents; and `store` saves results, under the leader's fence.
 */
export async function start(context: ServiceContext, settings: DeliverySettings): Promise<RunningService> {
  const { bus, log } = context;
  const store = connectStore(context);
  const nodes = store.informer(kinds.Node);
  const operations = store.informer(kinds.Operation);
  const controller = createLeaderChannel(context, 'controller');
  const leader = createTermSlot<LeaderContext>(DELIVERY_ROLE);
  const server = createRpcServer(context);
  const hold = createRestoreHold(store);
  const authenticate = hold.guard(servicesOnly(context));
  server.add(OperationService, authenticate, handlersFor(leader.get));
  server.add(StepSecretService, authenticate, secretHandlersFor(leader.get));
  const address = await server.listen(context.host, 0);

  function deliver(term: Term): void {
    const unfinished = new Map<string, Operation>();
    const agents = startAgentLink(term, bus, (uid) => unfinished.has(uid));
    const drainer = createNodeDrainer(term, store, controller);
    const record = startEventRecorder(term, store, DELIVERY_ROLE);
    const delivery: DeliveryContext = { term, store, settings, nodes, operations, agents, drainer, record };
    const runner = startRunner(delivery, unfinished);
    leader.set(term, { ...delivery, runner, unstored: createUnstoredCalls(delivery) });
  }

  const manager = createManager({
    log,
    election: electionFor(DELIVERY_ROLE, store, context),
    caches: [nodes, operations],
    async setup(term) {
      await hold.afterRelease(term, [nodes, operations], deliver);
      announceLeader(bus, { role: DELIVERY_ROLE, address, term: term.id, signal: term.signal });
    },
  });
  manager.run();

  return {
    ready: manager.leading,
    health: manager.health,
    async close() {
      await manager.close();
      await server.close();
      controller.close();
      store.close();
    },
  };
}
