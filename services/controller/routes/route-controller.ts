import { isDeepStrictEqual } from 'node:util';
import { create, equals } from '@bufbuild/protobuf';
import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { TenantRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { type Service, ServiceSpecSchema, ServiceStatusSchema } from '../../../gen/berth/v1/network_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import { serviceOfSlice, serviceRangeOf } from '../../../libs/model/routes/services.ts';
import { FEED_BEAT_MS, type FeedSource } from '../../../libs/transport/feed/feed-source.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import { createTaskQueue, type TaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Authenticate, RpcServer } from '../../../libs/transport/rpc/server.ts';
import { createTermSlot, type TermSlot } from '../../../libs/transport/service/service.ts';
import type { ControllerContext } from '../context.ts';
import { publishPolicies } from '../network/policies/publish-policies.ts';
import { publishNetwork } from '../network/publish-network.ts';
import { startClusterIpController } from './cluster-ips.ts';
import { expireOutsideRouters } from './outside-routers.ts';
import { createPublisher } from './publisher.ts';
import { createRouteBuilder } from './route-builder.ts';

/** Delays a Service's status, so that a burst of ready pods makes one write, and routers learn of them first. */
const STATUS_DELAY_MS = 50;
const STATUS_WORKERS = 8;

const slicesByService = defineIndex(serviceOfSlice);

function createStatusQueue(term: Term, context: ControllerContext, count: (key: string) => number): TaskQueue {
  const services = context.informer(kinds.Service);
  return createTaskQueue({
    workers: STATUS_WORKERS,
    log: term.log,
    async handle(key) {
      const service = services.items.get(key);
      const readyEndpoints = count(key);
      if (service === undefined || (service.status?.readyEndpoints ?? 0) === readyEndpoints) return;
      const next: Service = { ...service, status: create(ServiceStatusSchema, { readyEndpoints }) };
      await services.reach(await context.store.write([putObject(next)], term.fence));
    },
  });
}

/** Publishes Services, their endpoints and Ingresses as the routes feed, and counts each Service's endpoints. */
export function startRouteController(term: Term, context: ControllerContext): FeedSource {
  const { pods } = context;
  const services = context.informer(kinds.Service);
  const ingresses = context.informer(kinds.Ingress);
  const secrets = context.informer(kinds.Secret);
  const endpoints = context.informer(kinds.Endpoints);
  const slices = context.informer(kinds.EndpointSlice);
  const networks = context.informer(kinds.Network);
  const publisher = createPublisher(context.bus, term);
  const statuses = createStatusQueue(term, context, (key) => builder.endpointCount(key));
  const recount = (key: string): void => statuses.addAfter(key, STATUS_DELAY_MS);
  /** Some node or router lacks the pod network. */
  let publishesPorts = false;

  function warnOfPort(service: Service, port: string, effect: string): void {
    const message = `a selected pod does not declare port ${port}, so ${effect}; add it to the container's ports`;
    context.record(service, { type: 'Warning', reason: 'PortNotDeclared', message });
  }

  const builder = createRouteBuilder({
    pods: pods.pods,
    services: services.items,
    ingresses: ingresses.items,
    secrets: secrets.items,
    endpoints: endpoints.items,
    slicesOf: (service) =>
      slicesByService(slices, service)
        .sort()
        .flatMap((key) => slices.items.get(key) ?? []),
    serviceRange: () => serviceRangeOf(networks.items.get(NETWORK_NAME)),
    write: publisher.write,
    onCountChange: recount,
    onUndeclaredPort: (service, port) => warnOfPort(service, port, 'it gets no traffic there'),
    onUnpublishablePort(service, port) {
      if (publishesPorts) warnOfPort(service, port, 'machines without the pod network cannot reach it there');
    },
  });

  const serviceChanged = (key: string, next?: Service, previous?: Service): void => {
    // A write of the status must not make the builder go through all of the Service's pods again.
    const isSameSpec = next?.spec && previous?.spec && equals(ServiceSpecSchema, next.spec, previous.spec);
    if (!isSameSpec || !isDeepStrictEqual(next.metadata?.annotations, previous.metadata?.annotations)) {
      builder.serviceChanged(key);
    }
    recount(key);
  };
  for (const key of pods.pods.keys()) builder.podChanged(key);
  for (const [key, service] of services.items) serviceChanged(key, service);
  for (const key of ingresses.items.keys()) builder.ingressChanged(key);
  pods.onChange(builder.podChanged, term.signal);
  services.onChange(serviceChanged, term.signal);
  endpoints.onChange(builder.endpointsChanged, term.signal);
  // The first look-up makes the index listen, and it must hear of a change before the builder does.
  slicesByService(slices, '');
  slices.onChange((_key, next, previous) => {
    const affected = [next, previous].flatMap((slice) => (slice ? serviceOfSlice(slice) : []));
    for (const key of new Set(affected)) builder.endpointsChanged(key);
  }, term.signal);
  networks.onChange((_key, next, previous) => {
    if (next?.spec?.serviceRange === previous?.spec?.serviceRange) return;
    for (const key of services.items.keys()) builder.serviceChanged(key);
  }, term.signal);
  ingresses.onChange(builder.ingressChanged, term.signal);
  secrets.onChange(builder.secretChanged, term.signal);

  const namespaces = context.informer(kinds.Namespace);
  function namespaceChanged(name: string): void {
    const user = namespaces.items.get(name)?.spec?.user;
    publisher.write(routeKeys.tenant(name), user ? toBinary(TenantRouteSchema, { user }) : undefined);
  }
  for (const name of namespaces.items.keys()) namespaceChanged(name);
  namespaces.onChange(namespaceChanged, term.signal);

  publishNetwork(term, context, publisher.write, (publishes) => {
    const begins = publishes && !publishesPorts;
    publishesPorts = publishes;
    // No route changes, but undeclared ports now need their warnings.
    if (begins) for (const key of services.items.keys()) builder.endpointsChanged(key);
  });
  publishPolicies(term, context, publisher.write);

  const source = publisher.open();
  term.addWorkerLoop('routes beat', FEED_BEAT_MS, source.beat);
  term.addRunnable('service status', statuses);
  startClusterIpController(term, context);
  expireOutsideRouters(term, context);
  return source;
}

/** Answers the routers' requests for what they have missed of the routes feed. */
export function serveRoutes(server: RpcServer, authenticate: Authenticate<void>): TermSlot<FeedSource> {
  const leader = createTermSlot<FeedSource>('controller');
  server.add(FeedService, authenticate, {
    async *sync(position) {
      yield* leader.get().sync(position);
    },
  });
  return leader;
}
