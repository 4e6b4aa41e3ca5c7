// Runs inside the namespaces that ../network.ts makes, and prints each figure as a line of JSON.
import type { Figure } from '../figures.ts';
import type { NetworkOptions } from '../network.ts';
import { type Rig, withRig } from '../rig.ts';
import { timeChanges } from './changes.ts';
import { startCluster } from './cluster.ts';
import { measureIdle } from './idle.ts';
import { addServices } from './services.ts';
import { compareStarts } from './starts.ts';
import { compareWithRouting } from './throughput.ts';

const SERVICES = 2_000;
const FEW_PODS_IDLE_MS = 15_000;
/** The agent audits a large table once a minute. */
const MANY_SERVICES_IDLE_MS = 60_000;
const CHANGES_PER_RUN = 20;
const STARTS_PER_RUN = 8;

async function* runTrials(rig: Rig, { runs, scale, trials }: NetworkOptions): AsyncIterable<Figure> {
  const scaled = (count: number): number => Math.ceil(scale * count);
  const cluster = await startCluster(rig);
  if (trials.includes('idle')) yield* await measureIdle(cluster, 'a few pods', scaled(FEW_PODS_IDLE_MS));
  if (trials.includes('throughput')) yield* await compareWithRouting(cluster, runs, scale);
  if (trials.every((trial) => trial === 'throughput')) return;

  await addServices(cluster, scaled(SERVICES));
  const load = `${scaled(SERVICES)} Services`;
  if (trials.includes('idle')) yield* await measureIdle(cluster, load, scaled(MANY_SERVICES_IDLE_MS));
  if (trials.includes('changes')) yield* await timeChanges(cluster, load, runs * scaled(CHANGES_PER_RUN));
  // Last, since its node without the pod network makes the others publish their pods' ports.
  if (trials.includes('starts')) yield* await compareStarts(cluster, load, runs * scaled(STARTS_PER_RUN));
}

await withRig(async (rig) => {
  for await (const figure of runTrials(rig, JSON.parse(process.argv[2] ?? ''))) console.log(JSON.stringify(figure));
});
