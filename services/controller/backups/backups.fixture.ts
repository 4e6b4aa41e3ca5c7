import { create, fromJsonString } from '@bufbuild/protobuf';
import { expect, onTestFinished } from 'vitest';
import { StepAnswerSchema } from '../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { StoredPodSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { OperationService } from '../../../gen/berth/v1/operation_service_pb.ts';
import { PodStatusSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { failureOf } from '../../../libs/basics/errors/failure.ts';
import { claim, mounts, volumeOf } from '../../../libs/decisions/placement/disks/disks.fixture.ts';
import { putBinding, putPod, putStatus } from '../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../libs/model/resources/list-all.ts';
import { newMetadata, timestamp } from '../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../libs/model/resources/object-operations.ts';
import { HOOK_STEP } from '../../../libs/model/volumes/backup-runs.ts';
import { DISK_STEPS } from '../../../libs/model/volumes/disk-steps.ts';
import { DELIVERY_ROLE } from '../../../libs/transport/commands/protocol.ts';
import { announceLeader } from '../../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../../libs/transport/rpc/server.ts';
import { servicesOnly } from '../../../libs/transport/service/service.ts';
import { closing } from '../../../test/support/services.ts';
import { objectOf, startController } from '../controller.fixture.ts';

export const TARGET = { to: '/backups', secretName: 'keys' };
export const HOOKS = { beforeSnapshot: { command: ['pause'] }, afterSnapshot: { command: ['resume'] } };

/** The real controller, with the node "d1" played: its snapshots, its hooks and its restic. */
export async function startBackups({ giveUpAfter = '1h' } = {}) {
  const flags = { nodeUnknownAfter: '1h', volumeRetry: '20ms', backupGiveUpAfter: giveUpAfter };
  const started = await startController({ nodes: 0, flags });
  const { context, store, bus, pods, fleet, get } = started;
  const scope = createScope();
  fleet.places = false;
  fleet.silent.add('d1');
  const node = {
    /** What it has done, in order, with each hook and each claim's backup once for each Backup. */
    log: [] as string[],
    isSilent: false,
    /** While set, snapshots get this error. */
    snapshotError: '',
    hook: (_stage: string): object => ({ done: true }),
    send: (_claim: string): object => ({ done: true }),
  };
  const seen = new Set<string>();
  const note = (id: string, what: string) => seen.has(id + what) || (seen.add(id + what) && node.log.push(what));

  function answer(handler: string, text: string): Uint8Array {
    const step = handler === HOOK_STEP.handler ? HOOK_STEP : DISK_STEPS.backup;
    const order = fromJsonString(step.order, text);
    const stage = order.isAfter ? 'after' : 'before';
    if (step === HOOK_STEP) note(order.backup, `${stage} ${order.pod}/${order[stage].container}`);
    else note(order.uid, `${order.cancel ? 'cancel' : 'send'} ${order.claim}`);
    try {
      const report =
        step === HOOK_STEP ? node.hook(stage) : { snapshot: order.uid.slice(0, 8), ...node.send(order.claim) };
      return toBinary(StepAnswerSchema, { outcome: { case: 'report', value: toBinary(step.report, report) } });
    } catch (error) {
      return toBinary(StepAnswerSchema, { outcome: { case: 'failure', value: failureOf(error) } });
    }
  }

  const server = closing(createRpcServer(context));
  const handlers = Object.fromEntries(Object.keys(OperationService.method).map((name) => [name, () => ({})]));
  server.add(OperationService, servicesOnly(context), {
    ...handlers,
    runStep({ step }) {
      const { name, data } = step.commands[0].handler;
      const silence = { phase: 'Expired', message: 'it is offline' };
      return { results: [node.isSilent ? silence : { phase: 'Succeeded', output: answer(name, data.order) }] };
    },
  });
  announceLeader(bus, {
    role: DELIVERY_ROLE,
    address: await server.listen(context.host, 0),
    term: 1n,
    signal: scope.signal,
  });

  async function playSnapshot(snapshot): Promise<void> {
    const { metadata, spec, status } = snapshot;
    const name = spec.source.persistentVolumeClaimName;
    if (metadata.deletionTimestamp) return void (await store.commit([[removeObject(snapshot)]]));
    if (status?.readyToUse || (node.snapshotError && status?.error)) return;
    if (!node.snapshotError) note(metadata.uid, `snapshot ${name}`);
    const taken = {
      readyToUse: true,
      creationTime: timestamp(),
      allocation: { node: 'd1' },
      volume: { uid: `volume-uid-${name}` },
    };
    const next = node.snapshotError ? { error: { message: node.snapshotError } } : taken;
    await store.commit([[putObject(create(kinds.VolumeSnapshot.schema, { metadata, spec, status: next }))]]);
  }

  const playing = (async () => {
    for (; !scope.signal.aborted; await sleep(10, scope.signal)) {
      await Promise.all((await listAll(store, kinds.VolumeSnapshot)).map(playSnapshot));
    }
  })();
  onTestFinished(() => {
    scope.abort();
    return playing;
  });

  await store.write(
    [
      create(kinds.Node.schema, {
        metadata: newMetadata({ name: 'd1' }),
        status: { conditions: [{ type: 'Ready', status: 'True' }] },
      }),
      create(kinds.NodeLocalStorage.schema, { metadata: newMetadata({ name: 'd1' }), status: { hasRestic: true } }),
      create(kinds.Secret.schema, { metadata: newMetadata({ namespace: 'default', name: 'keys' }) }),
    ].map(putObject),
  );

  async function setPodStatus(name: string, status: object): Promise<void> {
    await expect.poll(() => pods.pods.has(`default/${name}`)).toBe(true);
    await store.write([putStatus(pods.pods.get(`default/${name}`), create(PodStatusSchema, status))]);
  }

  const volume = (name: string) => get(kinds.PersistentVolume, `pvc-uid-${name}`);
  return {
    ...started,
    node,
    volume,
    setPodStatus,
    all: (kind) => listAll(store, kind),
    record: async (name: string) => (await volume(name)).status.backups[0],
    statusOf: async (name: string) => (await get(kinds.Backup, name))?.status,
    events: async (reason: string) => (await listAll(store, kinds.Event)).filter((event) => event.reason === reason),
    backUp: (name: string, claims: string[], spec: object = {}) =>
      started.apply(objectOf(kinds.Backup, name, { spec: { claims, target: TARGET, ...spec } })),
    /** A claim with a volume that is ready. `change` edits the two before they are stored. */
    async addClaim(name: string, change: (volume, claim) => unknown = () => {}) {
      const made = claim(name, '1Gi');
      made.metadata.labels = { backup: 'yes' };
      const its = volumeOf(made, 'd1', 'p', { provisioned: true, data: { state: 'Ready' } });
      change(its, made);
      await store.write([putObject(made), putObject(its)]);
    },
    /** A running pod whose second container mounts the claims. */
    async addPod(name: string, ...claims: string[]) {
      const metadata = newMetadata({ namespace: 'default', name });
      const containers = [{ name: 'proxy' }, { name: 'main', volumeMounts: [{ name: 'v0', mountPath: '/data' }] }];
      const stored = create(StoredPodSchema, { metadata, spec: { containers, volumes: mounts(...claims) } });
      await store.write([putPod(stored, 0n), putBinding(metadata, 'd1', timestamp())]);
      await setPodStatus(name, { phase: 'Running', containerStatuses: [{ name: 'main', state: { running: {} } }] });
    },
  };
}
