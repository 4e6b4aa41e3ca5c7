import type { PromiseName } from './checks/promises.ts';
import type { Patch } from './rig/patch.ts';
import type { Fault, Role, Round, VolumeFault } from './schedule.ts';

export interface Protection {
  /** The promise that must be broken without it. */
  readonly keeps: PromiseName;
  /** Most promises are guarded in several places, and every guard must be patched out before one breaks. */
  readonly patches: readonly Patch[];
  /** The faults that the protection guards against. */
  readonly rounds: readonly Round[];
  readonly volumeFaults?: readonly VolumeFault[];
}

const onLeader = (kind: 'kill' | 'pause' | 'isolate', role: Role): Fault => ({ kind, role, which: 'leader' });
const cutLeader = (role: Role, from: 'etcd' | 'nats'): Fault => ({ kind: 'cut', role, which: 'leader', from });
const times = (count: number, ...rounds: Round[]): Round[] => Array.from({ length: count }, () => rounds).flat();

/** A leader that has been deposed carries on. */
function noSteppingDown(role: Role): Patch {
  const find = 'if (outcome === term ||';
  return {
    file: 'libs/transport/manager/election.js',
    find,
    put: `if (lease === '${role}') { await sleep(intervalMs, signal); continue; } ${find}`,
  };
}

/** A deposed scheduler carries on, and its binds are accepted. */
const NO_FENCES: readonly Patch[] = [
  noSteppingDown('scheduler-offer'),
  { file: 'services/pod-source/binding/bind-committer.js', find: '[fence, ...chunk', put: '[...chunk' },
  { file: 'services/pod-source/binding/bind-requests.js', find: 'request.term < latestTerm', put: 'false' },
  {
    file: 'services/pod-source/binding/bind-requests.js',
    find: 'checkFence({ lease: SCHEDULER_LEASE, term }), ',
    put: '',
  },
];

const NO_CAPACITY_RECHECK: Patch = {
  file: 'services/pod-source/binding/node-capacity.js',
  find: 'growth > 0 &&',
  put: 'false &&',
};
const NO_SAVED_PODS: Patch = {
  file: 'services/agent/pod/pod-set.js',
  find: 'await loadPodState(join(pods, uid))',
  put: 'undefined',
};

const KILLED_AGENTS = times(3, [{ kind: 'kill-all', role: 'agent' }]);
const PAUSED_SCHEDULERS = times(4, [onLeader('pause', 'scheduler-offer')]);

export const PROTECTIONS: Readonly<Record<string, Protection>> = {
  'flush-before-answer': {
    keeps: 'no acknowledged write is lost',
    patches: [
      {
        file: 'services/storage/commit/group-commit.js',
        find: 'await persist(group.revision, group.writes, group.ahead)',
        put: 'persist(group.revision, group.writes, group.ahead).catch(() => {})',
      },
    ],
    rounds: times(3, [cutLeader('storage', 'etcd')]),
  },
  'read-lease': {
    keeps: 'each key is linearizable',
    patches: [
      noSteppingDown('storage'),
      { file: 'services/storage/main.js', find: 'head.isSurelyLeading(leader.get().term)', put: 'true' },
    ],
    rounds: [[cutLeader('storage', 'etcd')]],
  },
  'bind-fencing': {
    keeps: 'no pod is bound twice',
    patches: [
      ...NO_FENCES,
      NO_CAPACITY_RECHECK,
      { file: 'services/pod-source/binding/bind-check.js', find: "pod.node !== ''", put: 'false' },
      {
        file: 'libs/model/pods/pod-operations.js',
        find: 'bindingKey(keyOf(pod)), ifRevision: 0n',
        put: 'bindingKey(keyOf(pod))',
      },
    ],
    rounds: times(4, [cutLeader('scheduler-offer', 'nats')]),
  },
  'room-accounting': {
    keeps: 'no node is overbooked',
    patches: [
      { file: 'libs/decisions/placement/state/node-state.js', find: ' - (used.get(resource) ?? 0)', put: '' },
      NO_CAPACITY_RECHECK,
    ],
    rounds: PAUSED_SCHEDULERS,
  },
  'disk-reservations': {
    keeps: 'no disk is overbooked',
    patches: [
      {
        file: 'libs/decisions/placement/disks/ledger.js',
        find: 'const reservation of reservations',
        put: 'const reservation of []',
      },
    ],
    rounds: PAUSED_SCHEDULERS,
  },
  adoption: {
    keeps: 'no volume has two writers',
    patches: [
      NO_SAVED_PODS,
      { file: 'services/agent/pod/pod-set.js', find: 'await runtime.removePod({', put: 'void ({' },
    ],
    rounds: KILLED_AGENTS,
  },
  watchdog: {
    keeps: 'a failover leaves one writer',
    patches: [
      { file: 'services/agent/disks/lease/watchdog-script.js', find: '[ "$deadline" -gt "$now" ]', put: 'true' },
    ],
    rounds: [],
    volumeFaults: ['pause-primary', 'kill-primary'],
  },
  'fence-wait': {
    keeps: 'a failover leaves one writer',
    patches: [{ file: 'libs/model/volumes/replication.js', find: 'leaseMilliseconds * 1.1 + 2_000', put: '0' }],
    rounds: [],
    volumeFaults: ['isolate-primary', 'pause-primary', 'isolate-primary'],
  },
  'replica-renewal': {
    keeps: 'losing the control plane stops no writer',
    patches: [{ file: 'libs/model/volumes/lease.js', find: 'byReplicas.length > 0', put: 'false' }],
    rounds: [],
    volumeFaults: ['lose-control-plane'],
  },
  'command-journal': {
    keeps: 'no command runs twice',
    patches: [
      { file: 'services/agent/commands/journal.js', find: 'await readdir(folder)', put: '[]' },
      { file: 'services/command-delivery/steps/node-run.js', find: 'this.#confirmed = true', put: '' },
    ],
    rounds: KILLED_AGENTS,
  },
  'leader-reload': {
    keeps: 'no running pod is restarted',
    patches: [{ file: 'services/pod-source/node-sync/pod-snapshots.js', find: 'follow(pod, undefined);', put: ';' }],
    rounds: [[onLeader('kill', 'pod-source')]],
  },
  'saved-pods': {
    keeps: 'a cut-off agent restarts its pods',
    patches: [
      { file: 'services/agent/pod/pod-sources.js', find: 'await readIfPresent(snapshotFile)', put: 'undefined' },
      NO_SAVED_PODS,
    ],
    rounds: [[{ kind: 'reboot', role: 'agent', which: 1 }]],
  },
  'lease-expiry': {
    keeps: 'placement resumes in time',
    patches: [{ file: 'services/storage/leases/leases.js', find: 'if (!lapsed)', put: 'if (true)' }],
    rounds: [[onLeader('pause', 'scheduler-offer')]],
  },
};
