import { create } from '@bufbuild/protobuf';
import { expect } from 'vitest';
import { StoredPodSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { hasCode } from '../../libs/basics/errors/berth-error.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { putPod } from '../../libs/model/pods/pod-operations.ts';
import { isReady, isTerminating, PODS } from '../../libs/model/pods/pod-record.ts';
import { createPodCache } from '../../libs/model/pods/pod-table.ts';
import { type AnyObject, type Kind, kindOf, kinds, type ObjectOf } from '../../libs/model/resources/kinds.ts';
import { findCondition, keyOf, metaOf, newMetadata } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { createLeaderChannel } from '../../libs/transport/rpc/leader-channel.ts';
import { remove } from '../../libs/transport/store/operations.ts';
import { closing, following, settingsWith, startTestServices } from '../../test/support/services.ts';
import { commandOf, playFleet } from './fleet.fixture.ts';
import { start } from './main.ts';
import { settings } from './settings.ts';

export function objectOf(kind: Kind, name: string, rest: object = {}, metadata: object = {}): AnyObject {
  return parseObjects(
    JSON.stringify({ apiVersion: kind.apiVersion, kind: kind.name, metadata: { name, ...metadata }, ...rest }),
  )[0];
}

/** A workload whose pods are labelled app=`name` and run `command`. `pod` adds to their spec. */
export function workload(
  kind: Kind,
  name: string,
  command: string,
  { pod = {}, ...spec }: { pod?: object } & Record<string, unknown> = {},
) {
  const labels = { app: name };
  const own = kind === kinds.Job ? { restartPolicy: 'Never' } : {};
  const template = {
    metadata: { labels },
    spec: { containers: [{ name: 'main', command: [command] }], ...own, ...pod },
  };
  const selector = kind === kinds.Job ? undefined : { matchLabels: labels };
  return objectOf(kind, name, { spec: { selector, template, ...spec } });
}

/** The real controller on the real store, with a played fleet of nodes n1, n2 and so on. */
export async function startController({
  nodes = 2,
  flags = {},
}: {
  nodes?: number;
  flags?: Record<string, string>;
} = {}) {
  const { context, bus, store } = await startTestServices();
  const pods = await following(createPodCache((sink) => store.follow(PODS, sink)));
  const keyFor = (kind: Kind, name: string) => (kind.namespaced && !name.includes('/') ? `default/${name}` : name);
  const get = <Of extends Kind>(kind: Of, name: string) => store.getObject(kind, keyFor(kind, name));

  /** Stores what `change` makes of the object as a new generation, as api would. */
  async function edit<Of extends Kind>(
    kind: Of,
    name: string,
    change: (stored: ObjectOf<Of>) => AnyObject | undefined,
  ) {
    for (;;) {
      const stored = await get(kind, name);
      const next = change(stored) ?? stored;
      if (stored) next.metadata = { ...next.metadata, generation: stored.metadata.generation + 1 };
      try {
        await store.write([putObject(next)]);
        return next;
      } catch (error) {
        if (!hasCode(error, 'Aborted')) throw error;
      }
    }
  }

  async function apply(object: AnyObject): Promise<AnyObject> {
    const metadata = newMetadata(metaOf(object));
    if (kindOf(object) !== kinds.Pod) {
      return edit(kindOf(object), keyOf(metadata), (stored) =>
        stored ? { ...stored, spec: object.spec } : { ...object, metadata },
      );
    }
    await store.write([putPod(create(StoredPodSchema, { metadata, spec: object.spec }), 0n)]);
    return { ...object, metadata };
  }

  const names = Array.from({ length: nodes }, (_, index) => `n${index + 1}`);
  await Promise.all(names.map((name) => apply(objectOf(kinds.Node, name, { spec: {} }))));
  await apply(objectOf(kinds.Namespace, 'default'));
  const launch = async () => closing(await start(context, settingsWith(settings, flags)));
  let controller = await launch();
  await controller.ready();
  const fleet = closing(playFleet({ bus, store, pods, names }));
  const channel = closing(createLeaderChannel(context, 'controller'));
  const podsOf = (app: string) =>
    [...pods.pods.values()].filter((pod) => pod.labels.app === app).sort((a, b) => (a.key < b.key ? -1 : 1));

  /** The command of each of the app's pods, sorted, with "?" after one that is not ready or is stopping. */
  const running = (app: string) =>
    podsOf(app)
      .map((pod) => commandOf(pod) + (isReady(pod.status) && !isTerminating(pod) ? '' : '?'))
      .sort();

  return {
    context,
    bus,
    store,
    pods,
    fleet,
    get,
    edit,
    apply,
    podsOf,
    running,
    rpc: createClient(WorkloadService, channel),
    remove: (kind: Kind, name: string) =>
      store.write([remove({ collection: kind.collection, key: keyFor(kind, name) })]),
    condition: async (kind: Kind, name: string, type: string) =>
      findCondition((await get(kind, name))?.status?.conditions, type),
    /** Applies a workload and waits until `count` pods run it and its status says so. */
    async rollOut(object: AnyObject, count: number) {
      const { name, generation } = metaOf(await apply(object));
      const counts = {
        observedGeneration: generation,
        replicas: count,
        updatedReplicas: count,
        availableReplicas: count,
      };
      await expect.poll(async () => (await get(kindOf(object), name)).status).toMatchObject(counts);
      await expect
        .poll(() => running(name))
        .toEqual(Array(count).fill(object.spec.template.spec.containers[0].command[0]));
    },
    /** Hands over to a new leader, which remembers nothing. */
    async failOver() {
      const standby = await launch();
      await controller.close();
      controller = standby;
      await controller.ready();
    },
  };
}
