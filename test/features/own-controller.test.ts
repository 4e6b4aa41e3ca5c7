import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { useCluster } from '../support/cluster.ts';
import { startProcess } from '../support/processes.ts';
import { projectRoot } from '../support/programs.ts';

const cluster = useCluster({ nodes: 0 });

function runExample() {
  const controller = startProcess(process.execPath, [join(projectRoot, 'examples', 'controller.mjs')], cluster().env);
  onTestFinished(async () => void (await controller.stop('SIGKILL')));
  return controller;
}

test("the example controller runs on the package's exports, and its standby takes over", async () => {
  const { client } = cluster();
  const addPod = (name: string) =>
    client.apply([
      create(kinds.Pod.schema, { metadata: { name }, spec: { containers: [{ name, command: ['true'] }] } }),
    ]);
  const census = async () => (await client.get(kinds.ConfigMap, 'census'))?.data.pods;

  const leader = runExample();
  await addPod('a');
  await expect.poll(census).toBe('1');
  const standby = runExample();
  expect(await leader.stop('SIGTERM')).toBe(0);
  await addPod('b');
  await expect.poll(census).toBe('2');
  expect(standby.output()).toContain('Leading in term');
});
