import { clone } from '@bufbuild/protobuf';
import { type Service, ServiceSchema } from '../../../gen/berth/v1/network_pb.ts';
import { hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Cidr } from '../../../libs/basics/net/ipv4.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { createServiceAllocator, type ServiceAllocator } from '../../../libs/model/routes/service-allocator.ts';
import { isAssignable, needsClusterIp, serviceRangeOf } from '../../../libs/model/routes/services.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';

/** Transactions that allocate conflict with each other, so each takes many Services. */
const SERVICES_PER_WRITE = 50;
const RANGE_FULL_RETRY_MS = 10_000;
const ALL = 'all';

export function allocatorFor({ store, informer }: ControllerContext): Promise<ServiceAllocator> {
  return createServiceAllocator(store, informer(kinds.Service), informer(kinds.Network).items.get(NETWORK_NAME));
}

/** Gives an address to each Service that is older than the enabled Network, or than its service range. */
export function startClusterIpController(term: Term, context: ControllerContext): void {
  const [services, networks] = [context.informer(kinds.Service), context.informer(kinds.Network)];
  const queue = createTaskQueue({ log: term.log, handle: assignSome });
  let range = enabledRange();

  /** None while the nodes are checked: a check that fails deletes the Network, and must leave Services as they were. */
  function enabledRange(): Cidr | undefined {
    const network = networks.items.get(NETWORK_NAME);
    return network?.spec?.mode === 'Enabled' ? serviceRangeOf(network) : undefined;
  }

  function lacksAddress(service: Service): boolean {
    const { spec } = service;
    return range !== undefined && spec !== undefined && needsClusterIp(service) && !isAssignable(range, spec.clusterIp);
  }

  async function assignSome(): Promise<void> {
    const lacking = [...services.items.values()].filter(lacksAddress).slice(0, SERVICES_PER_WRITE);
    if (lacking.length === 0) return;
    const allocator = await allocatorFor(context);
    const writes = lacking.flatMap((service) => {
      const next = clone(ServiceSchema, service);
      try {
        allocator.assignAddress(next, service);
      } catch (error) {
        if (!hasCode(error, 'ResourceExhausted')) throw error;
        context.record(service, { type: 'Warning', reason: 'NoClusterIP', message: messageOf(error) });
        return [];
      }
      return putObject(withNextGeneration(next));
    });
    if (writes.length > 0) await context.commit([[allocator.guard, ...writes]]);
    queue.addAfter(ALL, writes.length > 0 ? 0 : RANGE_FULL_RETRY_MS);
  }

  services.onChange((_key, service) => {
    if (service && lacksAddress(service)) queue.add(ALL);
  }, term.signal);
  networks.onChange(() => {
    range = enabledRange();
    queue.add(ALL);
  }, term.signal);
  queue.add(ALL);
  term.addRunnable('cluster IPs', queue);
}
