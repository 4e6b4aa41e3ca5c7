import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { birthOf } from '../../../libs/basics/process/process-lock.ts';
import type { BerthClient } from '../../../libs/client/berth/client.ts';
import { accessKeys } from '../../../libs/model/apps/names.ts';
import { isFinal, isReady } from '../../../libs/model/pods/pod-record.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { type Machine, succeed } from '../fleet/machines.ts';

const folder = process.env.TEST_RELEASE;
if (folder === undefined) throw new Error('run the release tests as root, with .ci/suites/release.sh');

/** The last release: its `berth`, and what its package exports. */
export const release = {
  folder,
  berth: join(folder, 'bin', 'berth.js'),
  package: (await import(
    /* @vite-ignore */ join(folder, 'dist', 'libs', 'index.js')
  )) as typeof import('../../../libs/index.ts'),
};

const { kinds } = release.package;

export const eventually = <Result>(check: () => Promise<Result>): Promise<Result> =>
  vi.waitFor(check, { timeout: 90_000, interval: 200 });

/** Resolves once the workloads among them are ready. */
export function apply(machine: Machine, ...items: object[]): Promise<string> {
  const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  return succeed(machine.berth(['apply', '-f', '-', '--wait'], { input }));
}

/** The claim's volume and where its data is, once that is Ready. */
export function dataOf(client: BerthClient, claim: string) {
  return eventually(async () => {
    const name = (await client.get(kinds.PersistentVolumeClaim, claim))?.spec?.volumeName ?? '';
    const { spec, status } = (await client.get(kinds.PersistentVolume, name)) ?? {};
    expect(status?.data).toMatchObject({ state: 'Ready' });
    return { name, node: spec?.allocation?.node, ...status?.data };
  });
}

/** Every object but its status, by kind and key, as the release's client reads it. Events expire, and are left out. */
export async function storedObjects(client: BerthClient): Promise<Record<string, object>> {
  const found: Record<string, object> = {};
  for (const kind of Object.values(kinds).filter((each) => each !== kinds.Event)) {
    // That client decodes bytes as Buffers from an answer that has newer fields. A clone makes them plain again.
    for (const object of structuredClone(await client.list(kind))) {
      const { uid, labels, annotations, creationTimestamp } = metaOf(object);
      const { status: _, ...rest } = object as { status?: unknown; data?: Record<string, unknown> };
      // Where an app's pods find the API is kept up to date by the controller.
      if (rest.data?.[accessKeys.token]) rest.data = { [accessKeys.token]: rest.data[accessKeys.token] };
      const metadata = { uid, labels, annotations, creationTimestamp };
      found[`${kind.name} ${keyOf(metaOf(object))}`] = { ...rest, metadata };
    }
  }
  return found;
}

/** What a restart or a replacement would change, for each pod on a node. Waits until all of them are ready. */
export function runningPods(client: BerthClient) {
  return eventually(async () => {
    const pods = (await client.list(kinds.Pod)).filter(({ spec, status }) => spec?.nodeName && !isFinal(status));
    expect(pods.filter(({ status }) => !isReady(status))).toEqual([]);
    const runs = pods.map((pod) => {
      // A stored status may be stale, so the process itself is looked at too.
      const containers = pod.status?.containerStatuses.map(({ pid, containerId, restartCount }) => ({
        pid,
        containerId,
        restartCount,
        birth: birthOf(pid),
      }));
      expect(containers?.filter(({ birth }) => birth === undefined)).toEqual([]);
      return [keyOf(metaOf(pod)), { uid: metaOf(pod).uid, containers }] as const;
    });
    return Object.fromEntries(runs);
  });
}
