import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { packagePath } from '../../../../libs/basics/process/package-path.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { configMap, pod } from '../../api.fixture.ts';
import { startJsonApi } from './json.fixture.ts';

const refusal = (status: number, code: string, words = '') => ({
  status,
  error: { code, message: expect.stringContaining(words) },
});

test('the curl commands in the manual do what it says', async () => {
  const { origin, context } = await startJsonApi();
  const manual = await readFile(packagePath('docs', 'api.md'), 'utf8');
  const script = (/```sh\n(API=.*?)```/s.exec(manual)?.[1] ?? '').replace('http://127.0.0.1:7402', origin);
  const env = { PATH: process.env.PATH };
  const { stdout } = await promisify(execFile)('sh', ['-c', script.replaceAll('~/.berth', context.home)], { env });
  const [applied, listed, watched, synced, missing, ...bundled] = stdout.trim().split('\n').map(JSON.parse);

  const greeting = { configMap: { data: { text: 'hello' } } };
  expect(applied).toMatchObject({ results: [{ outcome: 'APPLY_OUTCOME_CREATED' }] });
  expect(listed).toMatchObject({ resources: [greeting] });
  expect([watched, synced]).toMatchObject([
    { result: { events: [{ resource: greeting }] } },
    { result: { synced: true } },
  ]);
  expect(missing.error.code).toBe('NOT_FOUND');
  expect(bundled.filter(({ call }) => call === 0)).toMatchObject([
    { result: { info: { subject: 'admin' } } },
    { end: true },
  ]);
  expect(bundled.find(({ call }) => call === 1).result.resources).toHaveLength(3);
});

test('every public method is served and needs a token, and no internal one is reachable', async () => {
  const { call } = await startJsonApi();
  const methods = Object.values(import.meta.glob('../../../../gen/berth/**/*_pb.ts', { eager: true }))
    .flatMap((module) => Object.values(module))
    .flatMap((exported) => (exported?.kind === 'service' ? exported.methods : []));
  expect(methods.length).toBeGreaterThan(50);
  for (const { parent, name, methodKind } of methods) {
    const path = `${parent.typeName}/${name}`;
    if (!path.startsWith('berth.v1.')) expect(await call(path), path).toEqual(refusal(404, 'NOT_FOUND', 'no method'));
    else if (methodKind === 'bidi_streaming') expect(await call(path), path).toEqual(refusal(501, 'UNIMPLEMENTED'));
    else expect(await call(path, {}, { token: 'guess' }), path).toEqual(refusal(401, 'UNAUTHENTICATED'));
  }
});

test("a tenant's calls are judged one by one, also in a bundle, and end when its token is revoked", async () => {
  const { call, stream, issue, tokens } = await startJsonApi();
  const { token, id } = await issue({ tenant: 'acme', roles: ['view'] });
  const deletion = { names: [{ kind: 'Pod', namespace: 'a', name: 'p' }] };
  expect(await call('ResourceService/Delete', deletion, { token })).toEqual(refusal(403, 'PERMISSION_DENIED', 'base'));
  expect(await call('ResourceService/Watch', { kind: 'Node' }, { token })).toEqual(refusal(403, 'PERMISSION_DENIED'));

  const watch = (request: object) => ({ method: 'berth.v1.ResourceService/Watch', request });
  const bundle = [
    watch({ kind: 'Namespace' }),
    watch({ kind: 'Pod', namespace: 'b' }),
    { method: 'berth.internal.v1.NodeService/Join' },
  ];
  const bundled = await stream('calls', bundle, { token });
  const alone = await stream('ResourceService/Watch', { kind: 'Namespace' }, { token });
  const linesOf = (position: number) => bundled.filter((line) => line.call === position);
  await expect
    .poll(() => bundle.map((_, position) => linesOf(position)[0]))
    .toMatchObject([
      { result: { events: [{ resource: { namespace: { metadata: { name: 'a' } } } }] } },
      { error: { code: 'PERMISSION_DENIED' } },
      { error: { code: 'NOT_FOUND' } },
    ]);

  await tokens.revokeToken({ id });
  const revoked = { error: { code: 'UNAUTHENTICATED' } };
  await expect.poll(() => [linesOf(0).at(-1), alone.at(-1)]).toMatchObject([revoked, revoked]);
});

test('a bad request is refused with its cause', async () => {
  const { call } = await startJsonApi();
  const list = (body: object | string) => call('ResourceService/List', body);
  const invalid = (words: string) => refusal(400, 'INVALID_ARGUMENT', words);
  expect(await list('\uFEFF{"kind":\r\n"Pod"}\r\n\r\n')).toEqual({ status: 200, revision: expect.any(String) });
  expect(await list({ kind: 'Pod', namespace: `\\"${'['.repeat(100)}` })).toEqual({
    status: 200,
    revision: expect.any(String),
  });
  expect(await list('{"kind"')).toEqual(invalid('as JSON'));
  expect(await list(Buffer.from('{"kind":"\xff"}', 'latin1'))).toEqual(invalid('utf-8'));
  expect(await list({ knid: 'Pod' })).toEqual(invalid('knid'));
  expect(await list({ kind: 7 })).toEqual(invalid('kind'));
  expect(await list('null')).toEqual(invalid('ListRequest'));
  expect(await list('['.repeat(1_000_000))).toEqual(invalid('nested more than 64'));
  const huge = ' '.repeat(8 * 1024 * 1024 + 1);
  expect(await call('ResourceService/List', huge, { connection: 'keep-alive' })).toEqual(
    refusal(413, 'OUT_OF_RANGE', '8 MiB'),
  );
  expect(await call('ResourceService/Watch', { kind: 'Node', node: 'n1' })).toEqual(invalid('only pods'));
  for (const bundle of [{}, [], [null], Array(17).fill({ method: '' })]) {
    expect(await call('calls', bundle)).toEqual(invalid('1 to 16'));
  }
});

test('what a browser would send on behalf of another site is refused', async () => {
  const { call, origin, adminToken } = await startJsonApi();
  const { port } = new URL(origin);
  const ask = async (headers: object) => (await call('TokenService/GetIdentity', '', headers)).status;
  expect(await ask({ origin })).toBe(200);
  expect(await ask({ host: `localhost:${port}`, origin: `http://localhost:${port}` })).toBe(200);
  for (const other of ['null', 'http://127.0.0.1:1', `http://shop.localhost:${port}`, 'https://example.com']) {
    expect(await ask({ origin: other }), other).toBe(403);
  }
  expect(await ask({ host: `rebound.example:${port}`, origin: `http://rebound.example:${port}` })).toBe(403);
  expect(await ask({ authorization: `Basic ${btoa(`git:${adminToken}`)}` })).toBe(401);
});

test('a reader that stalls is sent the latest state, not every step', async () => {
  const { open, admin } = await startJsonApi();
  const response = await open('ResourceService/Watch', { kind: 'ConfigMap' });
  const steps = 24;
  const padding = 'x'.repeat(900_000);
  for (let step = 1; step <= steps; step++) await admin.apply([configMap('big', { step: `${step}`, padding })]);
  let received = 0;
  for await (const line of createInterface({ input: response }).on('error', () => {})) {
    received++;
    if (line.includes(`"step":"${steps}"`)) break;
  }
  expect(received).toBeLessThan(steps - 4);
});

test('a watch of pods can keep to one node, or to those that have none', async () => {
  const { admin } = await startJsonApi();
  await admin.apply([pod('waiting')]);
  async function namesOn(node: string) {
    for await (const { events } of admin.resources.watch({ kind: kinds.Pod.name, node })) {
      return events.map(({ resource }) => resource?.kind.value?.metadata?.name);
    }
  }
  expect([await namesOn(''), await namesOn('n1')]).toEqual([['waiting'], []]);
});
