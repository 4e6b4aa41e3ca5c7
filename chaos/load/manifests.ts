import type { AnyObject } from '../../libs/model/resources/kinds.ts';
import type { ResourceAmounts } from '../history.ts';
import { toObject } from './load.ts';

const POD_MARK =
  '\\"uid\\":\\"$POD_UID\\",\\"name\\":\\"$NAME\\",\\"app\\":\\"$APP\\",\\"node\\":\\"$NODE\\",\\"pid\\":$$$$';
/** `mark TYPE [FIELDS]` appends one line, in one write. In a pod's command "$$" stands for one dollar sign. */
const MARK = `mark() { echo "{\\"type\\":\\"$1\\",${POD_MARK}$2}" >> "$MARKS"; }`;
const IDLE = `trap 'mark pod-stopped; exit' TERM; started; while :; do sleep 3600 & wait; done`;
/** It goes on writing for a while after it is told to stop, as a database does. It counts without `wc`, which a stop would kill. */
const WRITE_RECORDS = `left=-1; trap 'left=8' TERM; started
  : >> data/records; number=0
  while read -r line; do number=$((number + 1)); done < data/records
  while [ $left -ne 0 ]; do
    number=$((number + 1)); left=$((left - 1))
    echo $number >> data/records && mark record-written ",\\"number\\":$number"
    sleep 0.25
  done
  mark pod-stopped`;

/** It ignores failed writes, so only a kill ends its marks. */
const KEEP_WRITING = 'while :; do echo x >> data/records; mark writer-alive; sleep 0.25; done';

const ONE_ON_EACH_NODE = { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }] };
const claimOf = (diskMib: number) => ({
  accessModes: ['ReadWriteOnce'],
  resources: { requests: { storage: `${diskMib}Mi` } },
});

function affinityTo(nodes: readonly string[]): object {
  const matchExpressions = [{ key: 'kubernetes.io/hostname', operator: 'In', values: nodes }];
  const required = { nodeSelectorTerms: [{ matchExpressions }] };
  return { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: required } };
}

export const WRITER_POD = 'writer-0';
export const WRITER_CLAIM = `data-${WRITER_POD}`;
export const REPLICATED_CLAIM = 'data-replicated-0';
/** Keeps the rest of the load off the replicated volume's nodes. */
export const POOL_TAINT = { key: 'pool', effect: 'NoSchedule' };

/** The pods of the load. Each is a shell that appends to `marksFile` when it starts and stops. */
export function createManifests(marksFile: string) {
  function template(app: string, { milliCpu, diskMib }: ResourceAmounts, spec: object = {}, script = IDLE) {
    const started = `started() { mark pod-started ',"milliCpu":${milliCpu},"diskMib":${diskMib}'; }`;
    const fields = { POD_UID: 'metadata.uid', NAME: 'metadata.name', NODE: 'spec.nodeName' };
    const container = {
      name: 'main',
      command: ['sh', '-c', [MARK, started, script].join('\n')],
      env: [
        { name: 'APP', value: app },
        { name: 'MARKS', value: marksFile },
        ...Object.entries(fields).map(([name, fieldPath]) => ({ name, valueFrom: { fieldRef: { fieldPath } } })),
      ],
      resources: { requests: { cpu: `${milliCpu}m` } },
      volumeMounts: diskMib > 0 ? [{ name: 'data', mountPath: '/data' }] : [],
    };
    return { metadata: { labels: { app } }, spec: { containers: [container], ...spec } };
  }

  function workload(kind: string, replicas: number, pods: ReturnType<typeof template>, more: object = {}): AnyObject {
    const { labels } = pods.metadata;
    const spec = { replicas, selector: { matchLabels: labels }, template: pods, ...more };
    return toObject({ apiVersion: 'apps/v1', kind, metadata: { name: labels.app }, spec });
  }

  function statefulSet(
    app: string,
    replicas: number,
    diskMib: number,
    spec: object,
    script?: string,
    claim = {},
  ): AnyObject {
    return workload('StatefulSet', replicas, template(app, { milliCpu: 0, diskMib }, spec, script), {
      serviceName: app,
      podManagementPolicy: 'Parallel',
      volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: { ...claimOf(diskMib), ...claim } }],
    });
  }

  return {
    steady: (replicas: number): AnyObject[] => [
      workload('Deployment', replicas, template('steady-web', { milliCpu: 50, diskMib: 0 }, ONE_ON_EACH_NODE)),
      statefulSet('steady-db', replicas, 1, ONE_ON_EACH_NODE),
    ],
    writer: (): AnyObject => statefulSet('writer', 1, 8, {}, WRITE_RECORDS),
    /** A writer whose volume fails over between `nodes`. */
    replicated(nodes: readonly string[], leaseMs: number): AnyObject[] {
      const name = 'replicated';
      const failover = { copies: '2', copyInterval: '2s', failover: 'Automatic', failoverLease: `${leaseMs}ms` };
      const spec = { affinity: affinityTo(nodes), tolerations: [{ ...POOL_TAINT, operator: 'Exists' }] };
      return [
        toObject({
          apiVersion: 'storage.k8s.io/v1',
          kind: 'StorageClass',
          metadata: { name },
          provisioner: 'berth/local',
          volumeBindingMode: 'WaitForFirstConsumer',
          parameters: { volumeType: 'Directory', ...failover },
        }),
        statefulSet(name, 1, 8, spec, KEEP_WRITING, { storageClassName: name }),
      ];
    },
    /** Three fit on a node. They are replaced as soon as their node counts as lost. */
    cpuHogs(replicas: number): AnyObject {
      const tolerations = [
        { key: 'node.kubernetes.io/unreachable', operator: 'Exists', effect: 'NoExecute', tolerationSeconds: 1 },
      ];
      return workload('Deployment', replicas, template('cpu-hog', { milliCpu: 600, diskMib: 0 }, { tolerations }));
    },
    /** Two fit on a node. */
    diskHogs(replicas: number): AnyObject {
      const volumes = [{ name: 'data', ephemeral: { volumeClaimTemplate: { spec: claimOf(40) } } }];
      return workload('Deployment', replicas, template('disk-hog', { milliCpu: 0, diskMib: 40 }, { volumes }));
    },
    /** It fits anywhere, and must go through the scheduler to one of `nodes`. */
    probe(name: string, nodes: readonly string[]): AnyObject {
      const { spec } = template('probe', { milliCpu: 0, diskMib: 0 }, { affinity: affinityTo(nodes) });
      return toObject({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec });
    },
    /** It takes a while, so that faults find it running. */
    command(name: string): AnyObject {
      const script = `echo "{\\"type\\":\\"command-ran\\",\\"operation\\":\\"$BERTH_OPERATION\\",\\"node\\":\\"$BERTH_NODE\\"}" >> "$0"; sleep 5`;
      const steps = [{ timeoutSeconds: 60, commands: [{ exec: ['sh', '-c', script, marksFile] }] }];
      const spec = { nodeSelector: {}, backoffLimit: 0, steps };
      return toObject({ apiVersion: 'berth/v1', kind: 'Operation', metadata: { name }, spec });
    },
  };
}

export type Manifests = ReturnType<typeof createManifests>;
