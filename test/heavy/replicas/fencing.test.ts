import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmdirSync,
  rmSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, describe, expect, test } from 'vitest';
import { VolumeService } from '../../../gen/berth/v1/volume_service_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { COPIES_ANNOTATION } from '../../../libs/model/volumes/replication.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { watchdogFolderOf } from '../../../services/agent/disks/lease/watchdog.ts';
import { shell } from '../../support/pods.ts';
import { setManifest } from '../../support/volumes.ts';
import { notIsolated, succeed } from '../fleet/machines.ts';
import { CONTROL_PLANE, useFleet } from './fleet.ts';

const LINES_PER_SECOND = 5;
const SHORT_LEASE_SECONDS = 3;
/** Long enough for an agent to start on a busy machine. */
const LONG_LEASE_SECONDS = 12;
/** Each is named after its primary's node and its replica's. */
const SHORT = ['ac', 'ad', 'bc', 'bd'];

const SETTINGS = { BERTH_HEARTBEAT: '300ms', BERTH_NODE_UNKNOWN_AFTER: '5s' };

const storageClass = (name: string, parameters: object) => ({
  apiVersion: 'storage.k8s.io/v1',
  kind: 'StorageClass',
  metadata: { name },
  provisioner: 'berth/local',
  volumeBindingMode: 'WaitForFirstConsumer',
  parameters: { volumeType: 'Directory', copyInterval: '2s', ...parameters },
});

// One story: each test goes on from where the last left the fleet.
describe.skipIf(notIsolated)('a volume never has two writers', () => {
  const ledgers = mkdtempSync(join(tmpdir(), 'berth-ledgers-'));
  // Hooks run last to first, so the writers have ended by then.
  afterAll(() => rmSync(ledgers, { recursive: true }));
  const fleet = useFleet({ subnet: 20, nodes: ['a', 'b', 'c', 'd'], env: SETTINGS, hasPriority: true });

  /** It ignores failed writes, so only a kill keeps it out of the ledger. */
  function writer(name: string, storageClassName: string, [primary, replica] = name, { block = false } = {}) {
    const script = `while :; do echo x ${block ? '1<> /disk' : '>> /data/records'}
      echo "$NODE $$$$" >> ${ledgers}/${name}; sleep ${1 / LINES_PER_SECOND}; done`;
    const env = [{ name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }];
    const device = block && { volumeMounts: [], volumeDevices: [{ name: 'data', devicePath: '/disk' }] };
    const on = (...values: unknown[]) => ({
      matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values }],
    });
    const nodeAffinity = {
      requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [on(primary, replica)] },
      preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference: on(primary) }],
    };
    return setManifest(name, shell(script, { env, ...device }), {
      spec: { affinity: { nodeAffinity } },
      claim: {
        storageClassName,
        volumeMode: block ? 'Block' : 'Filesystem',
        resources: { requests: { storage: '8Mi' } },
      },
    });
  }

  const linesOf = (name: string): string[] =>
    existsSync(join(ledgers, name)) ? readFileSync(join(ledgers, name), 'utf8').split('\n').filter(Boolean) : [];
  /** Each stretch of lines by one process. */
  const runsOf = (name: string): string[] => linesOf(name).filter((line, index, all) => line !== all[index - 1]);
  const nodesOf = (name: string): string => runsOf(name).reduce((nodes, [node]) => nodes + node, '');
  const isWriting = (name: string): boolean => existsSync(`/proc/${runsOf(name).at(-1)?.split(' ')[1]}`);
  const volumes = () => createClient(VolumeService, fleet().client.channel);
  const events = async () => (await fleet().client.list(kinds.Event)).map(({ message }) => message).join('\n');
  const claimOf = (name: string): string => `data-${name}-0`;

  async function writesFor(name: string, seconds: number): Promise<void> {
    const wanted = linesOf(name).length + seconds * LINES_PER_SECOND;
    await expect.poll(() => linesOf(name).length).toBeGreaterThanOrEqual(wanted);
  }

  function watchdogsOf(node: string): number[] {
    const isWatchdog = (pid: string): boolean => {
      try {
        const isLeader = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ')[5] === pid;
        const isNamed = readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('\0berth-watchdog\0');
        return (
          isLeader && isNamed && readlinkSync(`/proc/${pid}/cwd`).startsWith(watchdogFolderOf(fleet().folderOf(node)))
        );
      } catch {
        return false;
      }
    };
    return readdirSync('/proc').filter(isWatchdog).map(Number);
  }

  afterEach(() => {
    for (const name of readdirSync(ledgers)) expect(runsOf(name), name).toEqual([...new Set(runsOf(name))]);
  });

  test('a watchdog runs only where a volume needs a lease, and a running pod is armed as it is', async () => {
    const automatic = (seconds: number) => ({ failover: 'Automatic', failoverLease: `${seconds}s` });
    await fleet().apply(
      storageClass('short', { copies: '2', ...automatic(SHORT_LEASE_SECONDS) }),
      storageClass('long', automatic(LONG_LEASE_SECONDS)),
      storageClass('endless', { copies: '2', ...automatic(300) }),
      storageClass('manual', { copies: '2' }),
      writer('long', 'long', 'cd'),
      writer('manual', 'manual', 'bc'),
    );
    await expect.poll(() => ['long', 'manual'].map(nodesOf)).toEqual(['c', 'b']);
    expect(['a', 'b', 'c', 'd'].flatMap(watchdogsOf)).toEqual([]);

    const patch = { metadata: { annotations: { [COPIES_ANNOTATION]: '2' } } };
    await fleet().client.patch(kinds.PersistentVolumeClaim, claimOf('long'), patch);
    await fleet().apply(
      writer('asked', 'endless', 'bc'),
      ...SHORT.map((name) => writer(name, 'short', name, { block: name === 'bd' })),
    );
    await Promise.all([...SHORT, 'long', 'manual', 'asked'].map((name) => fleet().replicated(claimOf(name))));
    await expect.poll(() => [...SHORT, 'long'].map(nodesOf)).toEqual(['a', 'a', 'b', 'b', 'c']);
    expect(['a', 'b', 'c', 'd'].map((node) => watchdogsOf(node).length)).toEqual([1, 1, 1, 0]);

    const [killed = Number.NaN] = watchdogsOf('a');
    process.kill(killed, 'SIGKILL');
    await expect.poll(() => watchdogsOf('a').filter((pid) => pid !== killed)).toHaveLength(1);
  });

  test('no writer stops when the primary, the replica or both lose the control plane', async () => {
    await fleet().cut(CONTROL_PLANE, 'b', 'd');
    await writesFor('bd', 2 * SHORT_LEASE_SECONDS);
    expect(SHORT.map(nodesOf)).toEqual(['a', 'a', 'b', 'b']);
    expect(SHORT.filter(isWriting)).toEqual(SHORT);
  });

  test('parted from its replica too, a primary goes on only if it reaches the control plane', async () => {
    await Promise.all(['a', 'b'].map((primary) => fleet().cut(primary, 'c', 'd')));
    await expect.poll(() => nodesOf('bc')).toBe('bc');
    expect(['ac', 'ad', 'bd', 'manual'].map(nodesOf)).toEqual(['a', 'a', 'b', 'b']);
    expect(['ac', 'ad', 'bd', 'manual'].filter(isWriting)).toEqual(['ac', 'ad', 'manual']);
    // Two nodes that both reach api still replicate, through it.
    const ageOf = async (name: string) =>
      (await volumes().listCopies({})).volumes.find(({ claim }) => claim.endsWith(claimOf(name)))?.replicas[0]
        ?.ageSeconds;
    await expect.poll(() => ageOf('ac')).toBeLessThan(SHORT_LEASE_SECONDS);
  });

  test('with no control plane, a lease comes back from a replica, and a replica tells of a promotion', async () => {
    const [superseded = ''] = runsOf('manual');
    // The operator's word is false here, so the two do write at once until the old one hears.
    await volumes().failoverVolume({ claim: claimOf('manual'), nodeIsGone: true });
    // This lease outlasts the test, so the promotion waits until the primary's node says that it has stopped.
    await volumes().failoverVolume({ claim: claimOf('asked') });
    await expect.poll(() => nodesOf('manual')).toContain('c');
    await Promise.all(['a', 'b'].map((primary) => fleet().heal(primary, 'c', 'd')));
    await expect.poll(() => existsSync(`/proc/${superseded.split(' ')[1]}`)).toBe(false);
    rmSync(join(ledgers, 'manual'));
    await expect.poll(() => nodesOf('bd')).toBe('bb');

    expect([nodesOf('asked'), isWriting('asked')]).toEqual(['b', true]);

    await fleet().healAll();
    await expect.poll(() => nodesOf('asked')).toBe('bc');
    await expect.poll(events).toMatch(/restarted after .*VolumeFenced: .*its lease ran out/);
    await Promise.all(['ad', 'bd'].map((name) => fleet().replicated(claimOf(name))));
    expect([...SHORT, 'manual'].map(nodesOf)).toEqual(['a', 'a', 'bc', 'bb', 'c']);
  });

  test("the watchdog stops a frozen or killed agent's writers, which stay stopped when it returns", async () => {
    fleet().freeze('a');
    await fleet().kill('b');
    await expect.poll(() => ['ac', 'ad', 'bd'].map(nodesOf)).toEqual(['ac', 'ad', 'bbd']);
    fleet().thaw('a');
    await fleet().start('b');
    await expect.poll(() => ['a', 'b'].flatMap(watchdogsOf)).toEqual([]);
    expect(SHORT.map(nodesOf)).toEqual(['ac', 'ad', 'bc', 'bbd']);
  });

  test("an agent's restart stops nothing and fails nothing over, even with no control plane", async () => {
    await fleet().cut(CONTROL_PLANE, 'c');
    await fleet().kill('c');
    await fleet().start('c');
    await writesFor('long', LONG_LEASE_SECONDS + 1);
    expect([nodesOf('long'), isWriting('long')]).toEqual(['c', true]);
  });

  test('the pod that a requested fence killed runs again once the fence is cancelled', async () => {
    // A node that cannot save its PodSnapshot never obeys the fence, so nothing is promoted.
    const saved = join(fleet().folderOf('d'), 'snapshot.bin');
    renameSync(saved, `${saved}.aside`);
    mkdirSync(saved);
    await volumes().failoverVolume({ claim: claimOf('long') });
    await fleet().healAll();
    await expect.poll(() => isWriting('long')).toBe(false);
    await fleet().kill('d');
    rmdirSync(saved);
    renameSync(`${saved}.aside`, saved);
    await expect.poll(() => nodesOf('long')).toBe('cc');
    await expect.poll(events).toMatch(/restarted after .*VolumeFenced: .*it is being failed over to d/);
  });

  test('after a power cut, a pod waits for a fresh lease', async () => {
    await fleet().cut('c', CONTROL_PLANE, 'a', 'b');
    await fleet().powerOff('c');
    await fleet().start('c');
    // Under Manual, a node that gets no answer starts its pod.
    await expect.poll(() => nodesOf('manual')).toBe('cc');
    await writesFor('manual', 1);
    expect(nodesOf('long')).toBe('cc');
    await fleet().healAll();
    await expect.poll(() => nodesOf('long')).toBe('ccc');
  });

  test('"berth down" leaves no watchdog', async () => {
    expect(watchdogsOf('d')).toHaveLength(1);
    await succeed(fleet().machine('d').berth(['down']));
    expect(watchdogsOf('d')).toEqual([]);
  });
});
