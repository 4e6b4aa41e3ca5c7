import { sleep } from '../../libs/basics/async/wait.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { type Figure, repeat } from '../figures.ts';
import { type Cluster, NAMESPACE, PORTS, SERVING } from './cluster.ts';

/** Lets one change finish on every node before the next is timed. */
const PAUSE_MS = 200;

/**
 * A label takes the target pod out of its Service, or puts it back. The clock runs from the API's answer until a
 * connection from a pod on the other node is refused, or accepted.
 */
export async function timeChanges(
  { client, source, serviceAddress }: Cluster,
  load: string,
  count: number,
): Promise<Figure[]> {
  let isServing = true;
  const samples = await repeat(count, async () => {
    await sleep(PAUSE_MS);
    isServing = !isServing;
    const labels = isServing ? SERVING : { serving: 'no' };
    await client.patch(kinds.Pod, 'target', { metadata: { labels } }, { namespace: NAMESPACE });
    const startMs = performance.now();
    await source.call(isServing ? 'untilOpen' : 'untilRefused', { host: serviceAddress, port: PORTS.echo });
    return performance.now() - startMs;
  });
  return [{ name: `An endpoint's change in force, ${load}`, unit: 'ms', samples }];
}
