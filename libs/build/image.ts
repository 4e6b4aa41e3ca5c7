import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { WEB } from '../apps/names.ts';
import { messageOf, refuse } from '../errors/berth-error.ts';
import type { ImageOrder } from './order.ts';
import { send } from './transfer.ts';
import { announce, type Built } from './workshop.ts';

const CPU_PERIOD_MICROS = 100_000;
const NO_LOGIN = Buffer.from('{}').toString('base64');

/** An engine answers 200 and then reports progress and failure alike as lines of JSON. */
async function ask(socketPath: string, path: string, what: string, body?: Readable): Promise<void> {
  const headers = { 'content-type': 'application/x-tar', 'x-registry-auth': NO_LOGIN };
  const response = await send(undefined, { socketPath, path, method: 'POST', headers, agent: false }, body).catch(
    (error) => refuse(`cannot use the container engine: ${messageOf(error)}`),
  );
  if (response.statusCode !== 200) refuse(`${what} failed: ${(await text(response)).trim()}`);
  for await (const line of createInterface({ input: response })) {
    const { stream, error }: { stream?: string; error?: string } = JSON.parse(line.trim() || '{}');
    if (error) refuse(`${what} failed: ${error.trim()}`);
    if (stream) process.stdout.write(stream);
  }
}

/** The engine's own layers are the cache. */
export async function buildImage(sourceFile: string, order: ImageOrder): Promise<Built> {
  const { engineSocket, name, push, memoryBytes, cpuMilli } = order;
  announce('Building the Dockerfile');
  const query = new URLSearchParams({ t: name, forcerm: '1', layers: '1' });
  if (memoryBytes > 0) query.set('memory', String(memoryBytes));
  if (cpuMilli > 0) {
    query.set('cpuperiod', String(CPU_PERIOD_MICROS));
    query.set('cpuquota', String((CPU_PERIOD_MICROS * cpuMilli) / 1000));
  }
  await ask(engineSocket, `/build?${query}`, 'the Dockerfile', createReadStream(sourceFile));
  if (push) {
    announce(`Pushing ${name}`);
    const colon = name.lastIndexOf(':');
    await ask(engineSocket, `/images/${name.slice(0, colon)}/push?tag=${name.slice(colon + 1)}`, 'the push');
  }
  return { language: 'Dockerfile', defaults: new Map([[WEB, '']]) };
}
