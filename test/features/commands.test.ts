import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { StepSecretService } from '../../gen/berth/internal/v1/commands_pb.ts';
import { NodeService } from '../../gen/berth/internal/v1/node_pb.ts';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createCommandDelivery } from '../../libs/transport/commands/delivery.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { runBerth, useCluster } from '../support/cluster.ts';
import { BERTH } from '../support/deployments.ts';
import { startProcess } from '../support/processes.ts';
import { projectRoot } from '../support/programs.ts';

const cluster = useCluster({ nodes: 3, simulatedNodes: 8, env: { BERTH_STOP_DELAY: '0' } });
const REAL = ['-l', '!berth/simulated'];

const manifest = (name: string, spec: object) =>
  JSON.stringify({ apiVersion: 'berth/v1', kind: 'Operation', metadata: { name }, spec, status: { sender: 'forged' } });
const cordoned = async () =>
  (await cluster().client.list(kinds.Node))
    .filter(({ spec }) => spec?.unschedulable)
    .map(({ metadata }) => metadata?.name);

test('run groups equal output and fails unless every node succeeds; retry goes only to the rest', async () => {
  const script = 'echo same; [ $BERTH_NODE != node-2 ] || [ -e failed ] || { touch failed; echo oops >&2; exit 3; }';
  const failed = await cluster().berth('run', '--name', 'mixed', '--shell', '--', script);
  expect(failed.code).toBe(1);
  expect(failed.stdout.split('\n')).toEqual([
    '==> sim-[1-8] (8 nodes): succeeded (simulated, so nothing was run)',
    '==> node-1, node-3 (2 nodes): succeeded',
    'same',
    '==> node-2: failed (exit code 3)',
    'same',
    '--- standard error',
    'oops',
    '',
  ]);
  const retried = await cluster().berth('operation', 'retry', 'operation/mixed', '-o', 'json');
  expect(retried.code).toBe(0);
  const { sender, results } = JSON.parse(retried.stdout);
  expect([sender, results.filter(({ attempt }) => attempt > 1).map(({ node }) => node)]).toEqual(['admin', ['node-2']]);
  const unlogged = await cluster().berth('operation', 'logs', 'mixed', '--node', 'sim-1');
  expect(unlogged).toMatchObject({ code: 0, stdout: '', stderr: expect.stringContaining('no log') });
});

test('a selector without matches fails, and one that is empty or misplaced is wrong usage', async () => {
  const outcomes = await Promise.all([
    cluster().berth('run', '-l', 'rack=none', '--', 'true'),
    cluster().berth('run', '-l', '', '--', 'true'),
    cluster().berth('run', 'ls', '-l', 'rack'),
  ]);
  expect(outcomes.map(({ code }) => code)).toEqual([1, 2, 2]);
  expect(outcomes[0].stderr).toContain('no node matches');
});

test('an operation outlives its terminal, and watch, logs and cancel pick it up', async () => {
  const { berth, env } = cluster();
  const command = ['run', '--name', 'long', '--node', 'node-1', '--shell', '--', 'echo begun; exec sleep 600'];
  const terminal = startProcess(process.execPath, [BERTH, ...command], env);
  await terminal.waitFor(/1 running \(node-1\)/);
  await terminal.stop('SIGHUP');

  const watch = berth('operation', 'watch', 'long');
  const logs = startProcess(process.execPath, [BERTH, 'operation', 'logs', 'long', '-f'], env);
  await logs.waitFor(/^begun$/m);
  expect((await berth('operation', 'cancel', 'long')).code).toBe(0);
  expect(await watch).toMatchObject({ code: 1, stdout: '==> node-1: cancelled (killed: cancelled by admin)\nbegun\n' });
  expect([await logs.exited, logs.output().match(/^begun$/gm)?.length]).toEqual([0, 1]);
  expect(logs.output()).toContain('killed while it ran');
});

test('a step drains each node first, and uncordons only those it cordoned and succeeded on', async () => {
  const { apply, berth, client, home } = cluster();
  const labels = { app: 'web' };
  const containers = [
    {
      name: 'main',
      command: ['sh', '-c', `echo $$$$ > ${home}/pod.$NODE; exec sleep 600`],
      env: [{ name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
    },
  ];
  const affinity = {
    nodeAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: [{ matchExpressions: [{ key: 'berth/simulated', operator: 'DoesNotExist' }] }],
      },
    },
  };
  const template = { metadata: { labels }, spec: { containers, affinity } };
  const spec = { replicas: 1, selector: { matchLabels: labels }, template };
  await apply(JSON.stringify({ apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'web' }, spec }), '--wait');
  const host = (await client.list(kinds.Pod))[0].spec?.nodeName ?? '';
  const [theirs, failing] = ['node-1', 'node-2', 'node-3'].filter((name) => name !== host);

  const noPodHere = `pid=$(grep '[0-9]' ${home}/pod.${host}) && ! kill -0 $pid`;
  const steps = [{ drain: {}, commands: [{ script: noPodHere }] }];
  await apply(manifest('patch', { nodes: [host], backoffLimit: 0, steps }), '--wait');
  expect([await cordoned(), (await client.get(kinds.Operation, 'patch'))?.status?.sender]).toEqual([[], 'admin']);

  await berth('node', 'cordon', theirs);
  const { stdout } = await berth(
    'run',
    '--node',
    `${theirs},${failing}`,
    '--drain',
    '--shell',
    '--',
    `[ $BERTH_NODE != ${failing} ]`,
  );
  expect(stdout).toContain(`${failing}: failed (exit code 1; the node stays cordoned)`);
  expect(await cordoned()).toEqual([theirs, failing]);
});

test('the patching example is valid, and previews and runs on simulated nodes', async () => {
  const { berth } = cluster();
  await berth('node', 'label', '-l', 'berth/simulated', 'patch=apt');
  const example = join(projectRoot, 'examples', 'patch-fleet.yaml');
  const preview = await berth('run', '-f', example, '--dry-run');
  expect(preview.stdout).toContain('Would run on 1 first, then 5% at a time, draining each beforehand');
  // The real command must only ever reach nodes that run nothing.
  expect([preview.code, preview.stdout.includes('node-')]).toEqual([0, false]);
  expect(await berth('run', '-f', example)).toMatchObject({ code: 0, stderr: expect.stringContaining('16 succeeded') });
});

test('a secret output goes from node to node through the API, where each node speaks only for itself', async () => {
  const { client } = cluster();
  const steps = [
    { nodes: ['node-1'], commands: [{ script: 'echo $((4000 + 242))' }], secretOutput: true },
    { nodes: ['node-2'], commands: [{ script: 'echo $((BERTH_INPUT + 1))' }] },
  ];
  const { results } = await createCommandDelivery(client).deliverOperation({
    metadata: { name: 'relay' },
    spec: { steps },
  });
  expect(results.map(({ output }) => Buffer.from(output).toString())).toEqual(['', '4243\n']);

  const secrets = createClient(StepSecretService, client.channel);
  const { tokens } = await createClient(NodeService, client.channel).join({ nodes: [{ name: 'edge' }] });
  await expect(secrets.getInput({ node: 'node-2' }, { token: tokens[0] })).rejects.toThrow('edge is not running');
  await expect(secrets.sendReport({ node: 'node-1' })).rejects.toMatchObject({ code: 'PermissionDenied' });
});

test("a node's or a read-only token can neither send commands nor read their results", async () => {
  const { client, env, home } = cluster();
  const { tokens } = await createClient(NodeService, client.channel).join({ nodes: [{ name: 'edge' }] });
  const [token] = tokens;
  const file = join(home, 'operation.json');
  await writeFile(file, manifest('sneak', { nodes: ['node-1'], steps: [{ commands: [{ exec: ['true'] }] }] }));
  const attempts = [
    ['run', ...REAL, '--', 'true'],
    ['apply', '-f', file],
  ];
  for (const { code, stderr } of await Promise.all(
    attempts.map((args) => runBerth({ ...env, BERTH_TOKEN: token }, args)),
  ))
    expect([code, stderr]).toEqual([1, expect.stringContaining('administrator')]);
  const operations = createClient(OperationService, client.channel);
  const denied = { code: 'PermissionDenied' };
  await expect(operations.runCommand({ node: 'node-1', command: ['true'] }, { token })).rejects.toMatchObject(denied);
  await expect(
    operations.readStepLog({ operation: 'mixed', step: 'run', node: 'node-1' }, { token }),
  ).rejects.toMatchObject(denied);

  const access = { case: 'scope', value: { tenant: 'acme', roles: ['view'] } } as const;
  const viewer = await createClient(TokenService, client.channel).createToken({ subject: 'ann', access });
  for (const call of [
    'submitOperation',
    'dryRunOperation',
    'cancelOperation',
    'retryOperation',
    'runStep',
    'runCommand',
    'readStepLog',
  ] as const)
    await expect(operations[call]({}, { token: viewer.token })).rejects.toMatchObject(denied);

  await operations.runCommand({ node: 'node-1', command: ['true'], origin: { sender: 'forged' } });
  await expect
    .poll(async () => (await client.list(kinds.Event)).map(({ message }) => message))
    .toContain('admin sent to node-1: run true');
});
