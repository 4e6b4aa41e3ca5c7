import { create } from '@bufbuild/protobuf';
import { ReplicaReportSchema } from '../../../../gen/berth/internal/v1/replication_pb.ts';
import { type PersistentVolume, PersistentVolumeSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import type { GroupNode, Member, ReplicaGroup } from './replica-group.ts';

export const allocationOn = (node: string) => ({ node, type: 'Directory', pool: 'default', bytes: 1n << 20n });

/** A Ready volume of the claim `name` on n1. A replica's id is "<name>@<node>". */
export function replicated(name: string, replicas: string[], replication: object = {}): PersistentVolume {
  const copy = (node: string, role: string) => ({ allocation: allocationOn(node), role, generation: 1 });
  const copies = replicas.flatMap((node) => [{ ...copy(node, 'Replica'), id: `${name}@${node}` }, copy(node, 'Clone')]);
  const defaults = { failover: 'Manual', group: 'g', leaseMilliseconds: 20_000, maxCopyAgeSeconds: 120 };
  return create(PersistentVolumeSchema, {
    metadata: { name: `pv-${name}`, uid: `volume-${name}` },
    spec: {
      capacity: { storage: '1Mi' },
      claimRef: { kind: 'PersistentVolumeClaim', namespace: 'default', name, uid: `uid-${name}` },
      persistentVolumeReclaimPolicy: 'Delete',
      dataGeneration: 1,
      allocation: allocationOn('n1'),
      copies: [copy('n1', 'Clone'), ...copies],
      replication: { copies: replicas.length + 1, ...defaults, ...replication },
    },
    status: { phase: 'Bound', provisioned: true, data: { state: 'Ready', sizeEnforced: true, pooled: true } },
  });
}

/** By node, how its replica differs from a Current one. `report: undefined` is one that has not been reported. */
export function member(name: string, replicas: Record<string, object>, replication: object = {}): Member {
  return {
    volume: replicated(name, Object.keys(replicas), replication),
    faultMs: 0,
    replicas: Object.entries(replicas).map(([node, given]) => {
      const isUnreported = 'report' in given && given.report === undefined;
      const report = create(ReplicaReportSchema, { ageMs: 3_000, generation: 1, capture: 'c', ...given.report });
      const defaults = { node, id: `${name}@${node}`, state: 'Current', message: '', failingMs: 0 };
      return { ...defaults, ageMs: report.ageMs, ...given, report: isUnreported ? undefined : report };
    }),
  };
}

export const BUILDING = { state: 'Building', report: { ageMs: undefined } };
export const silentFor = (silentMs: number) => ({ isReady: false, isHeard: false, silentMs });
export const DELETED = { ...silentFor(Infinity), exists: false };

/** `nodes` says how each node differs from a healthy one. */
export function group(members: Member[], nodes: Record<string, Partial<GroupNode>> = {}, rest = {}): ReplicaGroup {
  return {
    node: 'n1',
    sinceOfferMs: nodes.n1?.silentMs ?? 0,
    followsStore: true,
    members,
    pods: [],
    podVolumes: [],
    isMoving: false,
    unobeyedMs: 0,
    nodeNamed: (name) => ({ exists: true, isReady: true, isHeard: true, silentMs: 0, ...nodes[name] }),
    whyPodsCannotRunOn: () => undefined,
    hasStoppedFor: () => false,
    ...rest,
  };
}
