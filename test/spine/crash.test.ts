import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { birthOf } from '../../libs/basics/process/process-lock.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { cannotRun, useCluster } from '../support/cluster.ts';
import { readyPids, SHOP } from '../support/shop.ts';

const cluster = useCluster({ env: { BERTH_STOP_DELAY: '100ms' } });

test.skipIf(cannotRun)(
  'after kill -9 of all of Berth, every acknowledged object is there and every pod has its PID',
  async () => {
    await cluster().berth('apply', '-f', SHOP, '--wait');
    const pids = await readyPids(cluster());
    const births = Object.values(pids).map((pid) => birthOf(pid));
    expect(births.filter(Boolean)).toHaveLength(4);

    const acknowledged: string[] = [];
    const { client } = cluster();
    const writers = ['a', 'b', 'c'].map(async (writer) => {
      for (let count = 0; ; count++) {
        await client.apply([create(kinds.ConfigMap.schema, { metadata: { name: `${writer}-${count}` } })]);
        acknowledged.push(`${writer}-${count}`);
      }
    });
    const interrupted = Promise.allSettled(writers);
    await expect.poll(() => acknowledged.length).toBeGreaterThan(50);
    await cluster().kill('SIGKILL');
    await interrupted;
    await cluster().restart();

    const stored = (await cluster().client.list(kinds.ConfigMap)).map(({ metadata }) => metadata?.name);
    expect(stored).toEqual(expect.arrayContaining(acknowledged));
    // A new pod shows that the agent is following snapshots again, and so has had its chance to disturb the old ones.
    await cluster().berth('scale', 'deployment/worker', '--replicas', '2');
    await expect.poll(async () => Object.keys(await readyPids(cluster()))).toHaveLength(5);
    expect(await readyPids(cluster())).toMatchObject(pids);
    expect(Object.values(pids).map((pid) => birthOf(pid))).toEqual(births);
    await expect.poll(async () => (await cluster().fetch('web.localhost')).status).toBe(200);
  },
);
