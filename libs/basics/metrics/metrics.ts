import Counter from 'prom-client/lib/counter.js';
import Histogram from 'prom-client/lib/histogram.js';
import Registry from 'prom-client/lib/registry.js';
import { PolledGauge } from './polled-gauge.ts';

const BUCKETS_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10];

/** Not prom-client's global registry, which belongs to any program that uses Berth as a library. */
export const registry = new Registry();
const registers = [registry];

function counter<Name extends string = never>(name: string, labelNames: Name[], help: string): Counter<Name> {
  return new Counter({ name, labelNames, help, registers });
}

function gauge<const Names extends readonly string[]>(
  name: string,
  labelNames: Names,
  help: string,
  combine?: typeof Math.min,
): PolledGauge<Names> {
  return new PolledGauge({ name, labelNames, help, registers }, combine);
}

function histogram<Name extends string = never>(name: string, labelNames: Name[], help: string): Histogram<Name> {
  const created = new Histogram({ name, labelNames, help, registers, buckets: BUCKETS_SECONDS });
  // One without labels starts with empty buckets, which every process would export, whether it runs that service or not.
  created.reset();
  return created;
}

/** Every metric that Berth exports. No label holds the name of a namespace, or of anything in one, so series are few. */
export const metrics = {
  build: gauge('berth_build_info', ['version'], 'Always 1.'),
  leading: gauge('berth_service_leading', ['service'], 'Replicas in this process that are at work, not on standby.'),
  problems: gauge('berth_service_problems', ['service'], 'Problems that /healthz lists.'),
  busConnected: gauge('berth_bus_connected', [], '1 while this process reaches NATS.'),
  terms: counter('berth_leader_terms_total', ['lease'], 'Times this process has become the leader.'),
  queueDepth: gauge('berth_queue_depth', ['queue'], 'Keys that wait in a work queue or are being handled.'),
  workFailures: counter('berth_reconcile_errors_total', ['work'], 'Failures of a queue or loop, without lost races.'),
  feedGaps: counter('berth_feed_gaps_total', [], 'Times a feed was found to have lost messages on the bus.'),
  calls: counter('berth_grpc_calls_total', ['method', 'code'], 'gRPC calls answered.'),
  callSeconds: histogram('berth_grpc_call_seconds', ['method'], 'Time to answer a unary gRPC call.'),
  streams: gauge('berth_grpc_open_streams', ['method'], 'Open gRPC streams, such as watches and exec sessions.'),
  certificateExpiry: gauge(
    'berth_certificate_expiry_timestamp_seconds',
    ['use'],
    'When the first certificate of each use expires.',
    Math.min,
  ),

  commitSeconds: histogram('berth_store_commit_seconds', [], 'Time for the back end to make a write durable.'),
  storeKeys: gauge('berth_store_keys', ['collection'], 'Keys in the store.'),
  storeBytes: gauge('berth_store_bytes', ['collection'], 'Bytes of keys and values in the store.'),
  storeFull: gauge('berth_store_full', [], '1 if a recent write was refused for lack of room.'),

  auditEntries: counter('berth_audit_entries_total', ['fate'], 'Audit entries stored, dropped or suppressed.'),

  binds: counter('berth_binds_total', ['outcome'], "The scheduler's decisions, accepted or refused at the recheck."),
  poolBytes: gauge('berth_disk_pool_bytes', ['node', 'type', 'pool'], 'What a disk pool can give to volumes.'),
  poolAllocated: gauge('berth_disk_pool_allocated_bytes', ['node', 'type', 'pool'], 'What it has given or promised.'),

  health: gauge('berth_object_health', ['kind', 'state'], 'Objects that are healthy, degraded, failed or unknown.'),
  pods: gauge('berth_pods', ['state'], 'Pods, by state.'),
  longestWait: gauge('berth_pod_longest_wait_seconds', [], 'Age of the oldest pod that has no node.'),
  nodes: gauge('berth_nodes', ['state'], 'Nodes, by state.'),
  volumes: gauge('berth_volumes', ['phase'], 'PersistentVolumes, by phase.'),
  diskFaults: gauge('berth_disk_faults', [], 'Disks that their node has reported missing or faulty.'),
  moves: gauge('berth_volume_moves', ['phase'], 'VolumeMoves, by phase.'),
  copies: gauge('berth_volume_copies', ['count'], 'Copies that replicated volumes should have, and that are whole.'),
  replicas: gauge('berth_replicas', ['state'], 'Replicas, by state.'),
  replicaAge: gauge('berth_replica_age_seconds', ['volume', 'node'], 'Age of each of the 1,000 oldest whole replicas.'),
  scrubRepairs: gauge('berth_replica_repaired_bytes', [], "What each replica's latest scrub had to repair, summed."),
  failovers: counter('berth_volume_failovers_total', [], 'Replicas promoted in a failover.'),
  unprotected: gauge('berth_volumes_unprotected', [], 'Claims that have one copy and no backup.'),
  lastBackup: gauge(
    'berth_backup_last_timestamp_seconds',
    ['volume'],
    'The newest backup of the control plane, and of each of the 1,000 volumes where that is oldest.',
    Math.max,
  ),
  lastProved: gauge(
    'berth_backup_last_proved_timestamp_seconds',
    ['volume'],
    'The same for the last restore test that passed.',
    Math.max,
  ),
  backupProblems: gauge('berth_backup_problems', ['work'], 'Backups and restore tests that failed or are overdue.'),
  operations: gauge('berth_operations', ['phase'], 'Operations, by phase.'),

  agentPods: gauge('berth_agent_pods', ['node'], "Pods in an agent's care."),
  routerRequests: counter('berth_router_requests_total', ['code'], 'HTTP requests, by the class of their status.'),
  routerSeconds: histogram('berth_router_request_seconds', [], 'Time from a request to the end of its response.'),
  routerConnections: counter('berth_router_connections_total', [], "TCP connections to Services' ports."),
};
