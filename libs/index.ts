// The package's public surface. Whatever is exported here keeps working in every later release.
export { create, type JsonObject } from '@bufbuild/protobuf';
export type { Resource } from '../gen/berth/v1/resource_pb.ts';
export { ApplyOutcome, type ApplyResult, type DeleteResponse } from '../gen/berth/v1/resource_service_pb.ts';
export { BerthError, type ErrorCode } from './basics/errors/berth-error.ts';
export {
  type BerthClient,
  type ClientDeleteOptions,
  type ClientWriteOptions,
  type ConnectOptions,
  connect,
  type LogOptions,
} from './client/berth/client.ts';
export { type FollowFilter, follow } from './client/berth/follow.ts';
export type { Filter, ObjectList, WatchChange, WatchFilter, WatchUpdate } from './client/berth/list-watch.ts';
export { type AnyObject, type Kind, kinds, type ObjectOf } from './model/resources/kinds.ts';
export type { CommandDelivery, CommandRoute, OperationOptions } from './transport/commands/delivery.ts';
export type { OperationState } from './transport/commands/follow.ts';
export type { ClusterClient, ClusterClients } from './transport/manager/cluster-clients.ts';
export type { ElectionOptions } from './transport/manager/election.ts';
export {
  createManager,
  type Manager,
  type ManagerHealth as Health,
  type ManagerOptions,
} from './transport/manager/manager.ts';
export { createTaskQueue, type TaskQueue, type TaskQueueOptions } from './transport/manager/task-queue.ts';
export type { Cache, Fence, Runnable, Term } from './transport/manager/term.ts';
