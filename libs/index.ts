// The package's public surface. Whatever is exported here keeps working in every later release.
export { create } from '@bufbuild/protobuf';
export type { Resource } from '../gen/berth/v1/resource_pb.ts';
export { ApplyOutcome, type ApplyResult } from '../gen/berth/v1/resource_service_pb.ts';
export {
  type BerthClient,
  type ConnectOptions,
  connect,
  type Filter,
  type LogOptions,
  type WatchUpdate,
} from './client/client.ts';
export { type FollowFilter, follow } from './client/follow.ts';
export type { CommandDelivery, CommandRoute, OperationOptions } from './commands/delivery.ts';
export type { OperationState } from './commands/follow.ts';
export { BerthError, type ErrorCode } from './errors/berth-error.ts';
export type { ClusterClient, ClusterClients } from './manager/cluster-clients.ts';
export type { ElectionOptions } from './manager/election.ts';
export { createManager, type Health, type Manager, type ManagerOptions } from './manager/manager.ts';
export { createTaskQueue, type TaskQueue, type TaskQueueOptions } from './manager/task-queue.ts';
export type { Cache, Fence, Runnable, Term } from './manager/term.ts';
export { type AnyObject, type Kind, kinds, type ObjectOf } from './resources/kinds.ts';
