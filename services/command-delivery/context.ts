import type { Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { Operation } from '../../gen/berth/v1/operation_pb.ts';
import type { EventRecorder } from '../../libs/model/resources/event-recorder.ts';
import type { Informer } from '../../libs/transport/feed/informer.ts';
import type { Term } from '../../libs/transport/manager/term.ts';
import type { Store } from '../../libs/transport/store/store.ts';
import type { AgentLink } from './nodes/agent-link.ts';
import type { NodeDrainer } from './nodes/drains.ts';
import type { DeliverySettings } from './settings.ts';

/** What the parts of command delivery share during one term. */
export interface DeliveryContext {
  readonly term: Term;
  readonly store: Store;
  readonly settings: DeliverySettings;
  readonly nodes: Informer<Node>;
  readonly operations: Informer<Operation>;
  readonly agents: AgentLink;
  readonly drainer: NodeDrainer;
  readonly record: EventRecorder;
}
