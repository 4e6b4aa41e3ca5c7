import type { PromiseName } from './checks/promises.ts';
import type { Patch } from './rig/patch.ts';
import type { Fault, Role, Round } from './schedule.ts';

export interface Protection {
  /** The promise that must be broken without it. */
  readonly keeps: PromiseName;
  /** Most promises have several lines of defence, and all must go before anything shows. */
  readonly patches: readonly Patch[];
  /** The faults that it is there for. */
  readonly rounds: readonly Round[];
}

const onLeader = (kind: 'kill' | 'pause' | 'isolate', role: Role): Fault => ({ kind, role, which: 'leader' });
const cutLeader = (role: Role, from: 'etcd' | 'nats'): Fault => ({ kind: 'cut', role, which: 'leader', from });
const times = (count: number, ...rounds: Round[]): Round[] => Array.from({ length: count }, () => rounds).flat();

/** A leader that has been deposed carries on. */
const NO_STEPPING_DOWN: Patch = {
  file: 'libs/manager/election.js',
  find: "if (outcome === term || (outcome === 'unknown' && remainingMs() > 0))",
  put: 'await sleep(intervalMs, signal); if (true)',
};

/** And what it sends is taken. */
const NO_FENCES: readonly Patch[] = [
  {
    ...NO_STEPPING_DOWN,
    put: "await sleep(intervalMs, signal); if (lease !== 'storage' || outcome === term || (outcome === 'unknown' && remainingMs() > 0))",
  },
  { file: 'services/storage/group-commit.js', find: 'group.admits(request.fence)', put: 'true' },
  { file: 'services/pod-source/capacity-door.js', find: '[fence, ...group', put: '[...group' },
  { file: 'services/pod-source/decisions.js', find: 'request.term < latestTerm', put: 'false' },
  { file: 'services/pod-source/decisions.js', find: 'checkFence({ lease: SCHEDULER_LEASE, term }), ', put: '' },
];

const TWO_SCHEDULERS = times(2, [onLeader('pause', 'scheduler-offer')], [cutLeader('scheduler-offer', 'nats')]);

export const PROTECTIONS: Readonly<Record<string, Protection>> = {
  'store-fencing': {
    keeps: 'no acknowledged write is lost',
    patches: [{ file: 'services/storage/backends/etcd.js', find: 'compare: [compare]', put: 'compare: []' }],
    rounds: times(2, [onLeader('pause', 'storage')], [onLeader('kill', 'storage')]),
  },
  'read-lease': {
    keeps: 'each key is linearizable',
    patches: [
      NO_STEPPING_DOWN,
      { file: 'services/storage/main.js', find: 'head.isSurelyLeading(leader.get().term)', put: 'true' },
    ],
    rounds: [[cutLeader('storage', 'etcd')]],
  },
  'bind-fencing': {
    keeps: 'no pod is bound twice',
    patches: [
      ...NO_FENCES,
      { file: 'services/pod-source/bind-review.js', find: "pod.node !== ''", put: 'false' },
      {
        file: 'libs/pods/pod-operations.js',
        find: 'bindingKey(keyOf(pod)), ifRevision: 0n',
        put: 'bindingKey(keyOf(pod))',
      },
    ],
    rounds: TWO_SCHEDULERS,
  },
  'room-recheck': {
    keeps: 'no node is overbooked',
    patches: [...NO_FENCES, { file: 'services/pod-source/room.js', find: 'growth > 0 &&', put: 'false &&' }],
    rounds: TWO_SCHEDULERS,
  },
  'disk-reservations': {
    keeps: 'no disk is overbooked',
    patches: [
      {
        file: 'libs/placement/disks/ledger.js',
        find: 'const reservation of reservations',
        put: 'const reservation of []',
      },
    ],
    rounds: times(2, [onLeader('pause', 'scheduler-offer')]),
  },
  'confirmed-exit': {
    keeps: 'no volume has two writers',
    patches: [
      { file: 'libs/pods/pod-operations.js', find: "pod.node === '' || isFinal(pod.status)", put: 'true' },
      {
        file: 'services/agent/disks/steps.js',
        find: 'const untilMs = performance.now() + STEP_WAIT_MS;',
        put: 'return [];',
      },
    ],
    rounds: times(3, [onLeader('kill', 'storage-extender')]),
  },
  'command-journal': {
    keeps: 'no command runs twice',
    patches: [
      { file: 'services/agent/commands/journal.js', find: 'await readdir(folder)', put: '[]' },
      { file: 'services/command-delivery/node-run.js', find: 'this.#confirmed = true', put: '' },
    ],
    rounds: [1, 2, 3].map((which) => [{ kind: 'kill', role: 'agent', which }]),
  },
  'leader-reload': {
    keeps: 'no running pod is restarted',
    patches: [{ file: 'services/pod-source/snapshots.js', find: 'follow(pod, undefined);', put: ';' }],
    rounds: [[onLeader('kill', 'pod-source')]],
  },
  'saved-pods': {
    keeps: 'a cut-off agent restarts its pods',
    patches: [
      { file: 'services/agent/pod-sources.js', find: 'await readIfPresent(snapshotFile)', put: 'undefined' },
      { file: 'services/agent/pod/pod-set.js', find: 'await loadPodState(join(pods, uid))', put: 'undefined' },
    ],
    rounds: [[{ kind: 'reboot', role: 'agent', which: 1 }]],
  },
  'lease-expiry': {
    keeps: 'placement resumes in time',
    patches: [{ file: 'services/storage/leases.js', find: 'if (!lapsed)', put: 'if (true)' }],
    rounds: [[onLeader('pause', 'scheduler-offer')]],
  },
};
