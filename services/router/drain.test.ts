import type { ServerResponse } from 'node:http';
import { expect, test } from 'vitest';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { httpPod, startNetwork } from './router.fixture.ts';

test('a draining router takes no new connection, and waits for the request under way', async () => {
  const { web, router } = await startNetwork();
  const held = createDeferred<ServerResponse>();
  await web(await httpPod((_request, response) => held.resolve(response)));
  const slow = router.fetch('web.localhost');
  const response = await held.promise;

  let isDrained = false;
  const drained = router.drain().then(() => {
    isDrained = true;
    return router.close();
  });
  await expect(router.fetch('web.localhost')).rejects.toThrow('ECONNREFUSED');
  expect(isDrained).toBe(false);
  response.end('whole');
  await drained;
  expect(await slow).toMatchObject({ status: 200, body: 'whole' });
});
