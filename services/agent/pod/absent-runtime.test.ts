import { expect, onTestFinished, test } from 'vitest';
import type { PodReport } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { Pod } from '../../../gen/berth/v1/pod_pb.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { parseObjects } from '../../../libs/decisions/manifest/read.ts';
import { metaOf, timestamp } from '../../../libs/model/resources/metadata.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { closing, testLog as log, settingsWith, temporaryFolder } from '../../../test/support/services.ts';
import { FOREVER, isAlive, pod, sh } from '../agent.fixture.ts';
import { nodeFactsOf } from '../node/machine.ts';
import { openProcessRuntime } from '../runtimes/process/process-runtime.ts';
import type { Runtime, RuntimeName } from '../runtimes/runtime.ts';
import { settings as table } from '../settings.ts';
import { openPodSet } from './pod-set.ts';

test('while its runtime is away, a pod is neither started again nor reported stopped', async () => {
  const folder = await temporaryFolder();
  const settings = settingsWith(table);
  const runtime = closing(await openProcessRuntime({ folder, host: '127.0.0.1', log, logFileBytes: 2 ** 20 }));
  const runtimes = new Map<RuntimeName, Runtime>([['process', runtime]]);
  const api = closing(createChannel({ address: '127.0.0.1:1', token: '' }));
  const reports: PodReport[] = [];
  const container = () => reports.at(-1)?.status?.containerStatuses[0];
  async function open() {
    const scope = createScope();
    onTestFinished(() => scope.abort());
    const given = { folder, runtimes, api, log, settings, signal: scope.signal };
    const pods = await openPodSet({
      ...nodeFactsOf(settings, { host: '127.0.0.1', home: folder }),
      ...given,
      report: (report) => reports.push(report),
    });
    pods.release();
    return { pods, scope };
  }
  const [written] = parseObjects(JSON.stringify(pod('db', sh(FOREVER)))) as Pod[];
  const wanted = {
    metadata: { ...metaOf(written), uid: 'db' },
    spec: written.spec ?? expect.unreachable(),
    isStatic: true,
    ended: false,
  };

  const first = await open();
  first.pods.replace('static', [wanted]);
  await expect.poll(() => container()?.ready).toBe(true);
  const pid = container()?.pid ?? 0;
  const identity = first.pods.list()[0];
  onTestFinished(() => runtime.removePod(identity));
  first.scope.abort();
  await first.pods.settled();

  runtimes.clear();
  const { pods } = await open();
  pods.replace('static', [{ ...wanted, metadata: { ...wanted.metadata, deletionTimestamp: timestamp() } }]);
  await expect.poll(container).toMatchObject({ ready: false, state: { waiting: { reason: 'RuntimeUnavailable' } } });
  expect([isAlive(pid), reports.some(({ stopped }) => stopped)]).toEqual([true, false]);

  runtimes.set('process', runtime);
  await expect.poll(() => reports.at(-1)?.stopped).toBe(true);
  expect(isAlive(pid)).toBe(false);
  await pods.settled();
});
