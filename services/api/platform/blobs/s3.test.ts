import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { openS3Store } from './s3.ts';

type Fault = 'reset' | readonly [status: number, code: string];

const DIGEST = createHash('sha256').update('slug').digest('hex');
const KEY = `app/sha256-${DIGEST}`;

/** A bucket of one object, which answers each request with the next fault while there are any. */
async function startBucket() {
  const faults: Fault[] = [];
  const uploads: { body: string; digest: unknown }[] = [];
  const server = createServer(async (request, response) => {
    const fault = faults.shift();
    if (fault === 'reset') return void request.socket.destroy();
    const body = await text(request);
    if (fault) return void response.writeHead(fault[0]).end(`<Error><Code>${fault[1]}</Code></Error>`);
    if (request.method === 'PUT') uploads.push({ body, digest: request.headers['x-amz-content-sha256'] });
    response.end(request.url?.includes('?') ? `<Contents><Key>${KEY}</Key></Contents>` : uploads[0]?.body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/bucket`;
  const keys = { AWS_ACCESS_KEY_ID: 'id', AWS_SECRET_ACCESS_KEY: 'secret' };
  return { faults, uploads, store: openS3Store(url, keys, { initialDelay: 1, maxDelay: 2 }) };
}

test('every call outlasts passing faults, and an upload is sent whole again', async () => {
  const { faults, uploads, store } = await startBucket();
  const file = join(await temporaryFolder(), 'slug');
  await writeFile(file, 'slug');
  const calls = [
    [() => store.put(KEY, file), undefined],
    [async () => text((await store.get(KEY)) as Readable), 'slug'],
    [() => store.has(KEY), true],
    [async () => (await store.list()[Symbol.asyncIterator]().next()).value.key, KEY],
    [() => store.remove(KEY), undefined],
  ] as const;
  for (const [call, result] of calls) {
    faults.push([500, 'InternalError'], [503, 'SlowDown'], 'reset', [502, ''], [429, '']);
    expect(await call()).toBe(result);
    expect(faults).toEqual([]);
  }
  expect(uploads).toEqual([{ body: 'slug', digest: DIGEST }]);
});

test('a refusal is not repeated, and a fault that lasts is reported', async () => {
  const { faults, store } = await startBucket();
  faults.push([403, 'AccessDenied'], ...Array<Fault>(10).fill([503, 'SlowDown']));
  await expect(store.get(KEY)).rejects.toThrow('403 AccessDenied');
  expect(faults).toHaveLength(10);
  await expect(store.get(KEY)).rejects.toThrow('503 SlowDown');
});
