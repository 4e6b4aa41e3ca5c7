import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { createScope } from '../../basics/async/wait.ts';
import { silentLogger } from '../../basics/process/logger.ts';
import { createKubeClient } from './client.ts';
import { createWatcher } from './watcher.ts';

// These faults cannot be had from a real API server on demand. test/heavy/kubernetes has the rest.

/** Answers each request with the next step, and leaves any after the last unanswered. */
async function scripted(...steps) {
  const requests = [];
  const server = createServer((request, response) => steps[requests.push(request.url) - 1]?.(response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = createKubeClient({ cluster: { server: `http://127.0.0.1:${server.address().port}` }, user: {} });
  onTestFinished(() => {
    client.close();
    server.close().closeAllConnections();
  });
  return { client, requests };
}

const object = (name, resourceVersion, uid = name) => ({ metadata: { name, uid, resourceVersion } });
const page =
  (metadata, ...items) =>
  (response) =>
    response.end(JSON.stringify({ metadata, items }));
const line = (type, each) => `${JSON.stringify({ type, object: each })}\n`;
const throttled = (headers) => (response) => response.writeHead(429, headers).end('{"message":"slow down"}');

test('a 429 is tried again if it says when, and is an error if it does not', async () => {
  const { client, requests } = await scripted(throttled({ 'retry-after': '0' }), page({}), throttled({}));
  expect(await client.call('GET', '/things')).toEqual({ metadata: {}, items: [] });
  await expect(client.call('GET', '/things')).rejects.toMatchObject({
    code: 'ResourceExhausted',
    message: 'slow down',
  });
  expect(requests).toHaveLength(3);
});

test('a broken watch resumes, and an expired one lists again and reports what it missed', async () => {
  const { client, requests } = await scripted(
    page({ continue: 'more' }, object('a', '1')),
    page({ resourceVersion: '2' }, object('b', '2')),
    (response) =>
      response.write(`${line('ADDED', object('c', '3'))}${line('BOOKMARK', object('', '7'))}{"ty`, () =>
        response.destroy(),
      ),
    (response) => response.end(line('ERROR', { code: 410 })),
    page({ resourceVersion: '9' }, object('b', '8', 'successor'), object('c', '3')),
  );
  const watcher = createWatcher(
    { client, log: silentLogger },
    { path: '/things', read: ({ metadata }) => metadata.uid },
  );
  const changes = [];
  watcher.onChange((key, next) => changes.push(`${key} ${next ?? 'gone'}`));
  const scope = createScope();
  onTestFinished(() => scope.abort());
  void watcher.run(scope.signal);

  await expect.poll(() => requests).toHaveLength(6);
  expect(requests.map((url) => /resourceVersion=(\d+)/.exec(url)?.[1] ?? 'list')).toEqual([
    'list',
    'list',
    '2',
    '7',
    'list',
    '9',
  ]);
  expect(changes).toEqual(['a a', 'b b', 'c c', 'b gone', 'b successor', 'a gone']);
});

test('a watch from a version that the server has not reached lists again', async () => {
  const status = { code: 504, details: { causes: [{ reason: 'ResourceVersionTooLarge' }] } };
  const { client, requests } = await scripted(
    page({ resourceVersion: '9' }),
    (response) => response.end(line('ERROR', status)),
    page({ resourceVersion: '8' }),
    (response) => response.writeHead(504).end(JSON.stringify(status)),
    page({ resourceVersion: '7' }),
  );
  const scope = createScope();
  onTestFinished(() => scope.abort());
  void createWatcher({ client, log: silentLogger }, { path: '/things', read: () => true }).run(scope.signal);

  await expect.poll(() => requests).toHaveLength(6);
  expect(requests.flatMap((url) => /resourceVersion=(\d+)/.exec(url)?.[1] ?? [])).toEqual(['9', '8', '7']);
});
