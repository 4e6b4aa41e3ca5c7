// The program that a build's pod runs: source in, slug or image out.
import { mkdir, mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { hasCode, messageOf, refuse } from '../libs/basics/errors/berth-error.ts';
import { digestOfFile } from '../libs/basics/net/http-transfer.ts';
import { BUILD_SPEC_VARIABLE, type BuildReport, type BuildSpec, CONFIG_PREFIX } from '../libs/model/apps/build-spec.ts';
import { RELEASE_STEP } from '../libs/model/apps/names.ts';
import { parseProcfile } from '../libs/model/apps/procfile.ts';
import { type ArtifactClient, createArtifactClient } from './artifact-client.ts';
import { announce, type BuildContext, type Built, has, run } from './build-context.ts';
import { buildByBuildpacks } from './buildpacks.ts';
import { buildImage } from './image/build-image.ts';
import { buildByLanguage } from './languages.ts';

async function openBuildContext(order: BuildSpec): Promise<BuildContext> {
  const scratch = await mkdtemp(resolve('build-'));
  const [app, cache] = [join(scratch, 'app'), join(scratch, 'cache')];
  await Promise.all([mkdir(app), mkdir(cache)]);
  const variables = Object.entries(process.env);
  const config = variables.flatMap(([name, value = '']) =>
    name.startsWith(CONFIG_PREFIX) ? [[name.slice(CONFIG_PREFIX.length), value]] : [],
  );
  // BERTH_RUN_ID stays, since it is how the agent finds every process of the pod.
  const plain = variables.filter(([name]) => !name.startsWith('BERTH_') || name === 'BERTH_RUN_ID');
  const added = { HOME: scratch, SOURCE_VERSION: order.commit, ...(order.debug && { DEBUG: 'TRUE' }) };
  const environment = { ...Object.fromEntries(plain), ...added };
  return { app, cache, scratch, config: Object.fromEntries(config), environment };
}

const unpack = (workshop: BuildContext, file: string, folder: string): Promise<string> =>
  run(workshop, ['tar', '-xzof', file, '-C', folder], { label: 'tar' });

const pack = (workshop: BuildContext, folder: string, file: string): Promise<string> =>
  run(workshop, ['tar', '-czf', file, '-C', folder, '.'], { label: 'tar' });

/** The cache only saves time, so trouble with it never fails a build. */
async function withCache(
  workshop: BuildContext,
  depot: ArtifactClient,
  path: string,
  work: () => Promise<Built>,
): Promise<Built> {
  const file = join(workshop.scratch, 'cache.tgz');
  try {
    await depot.download(path, file, { optional: true });
    await unpack(workshop, file, workshop.cache);
    announce('Restored the cache');
  } catch (error) {
    if (!hasCode(error, 'NotFound')) console.log(`warning: building without the cache: ${messageOf(error)}`);
  }
  const built = await work();
  try {
    if ((await readdir(workshop.cache)).length === 0) return built;
    await pack(workshop, workshop.cache, file);
    await depot.upload(path, file);
  } catch (error) {
    console.log(`warning: the cache was not saved: ${messageOf(error)}`);
  }
  return built;
}

async function readProcfile(workshop: BuildContext): Promise<Map<string, string>> {
  return has(workshop, 'Procfile') ? parseProcfile(await readFile(join(workshop.app, 'Procfile'))) : new Map();
}

async function build(order: BuildSpec, workshop: BuildContext, depot: ArtifactClient): Promise<BuildReport> {
  const source = join(workshop.scratch, 'source.tgz');
  await depot.download(`${order.releasePath}/source`, source);
  if ((await digestOfFile(source)) !== order.sourceDigest) refuse('the stored source does not match its digest');
  await unpack(workshop, source, workshop.app);
  // A mistake in it should not have to wait for the dependencies. It is read again, since a build may write it.
  await readProcfile(workshop);

  const compile = (): Promise<Built> =>
    order.buildpacks.length > 0 ? buildByBuildpacks(workshop, order.buildpacks) : buildByLanguage(workshop);
  const { language, defaults } = await (order.image
    ? buildImage(workshop, source, order.image)
    : withCache(workshop, depot, `${order.releasePath}/cache`, compile));
  const declared = await readProcfile(workshop);
  const runsSomething = (types: Map<string, string>): boolean =>
    [...types.keys()].some((type) => type !== RELEASE_STEP);
  const processes = runsSomething(declared) ? declared : new Map([...defaults, ...declared]);
  if (!runsSomething(processes)) refuse('there is nothing to run; add a Procfile with a line such as "web: ./server"');
  announce(`Process types: ${[...processes.keys()].join(', ')}`);
  const report = () => ({ language, processes: Object.fromEntries(processes), durationMs: performance.now() });
  if (order.image) return report();

  const file = join(workshop.scratch, 'slug.tgz');
  await pack(workshop, workshop.app, file);
  const slug = await digestOfFile(file);
  const slugBytes = await depot.upload(`${order.releasePath}/slugs/${slug}`, file);
  announce(`Stored the slug: ${Math.ceil(slugBytes / 1024).toLocaleString('en')} KiB, ${slug.slice(0, 19)}`);
  return { ...report(), slug, slugBytes };
}

const order: BuildSpec = JSON.parse(process.env[BUILD_SPEC_VARIABLE] ?? '');
const { BERTH_URLS = '', BERTH_APP_TOKEN = '', BERTH_CA } = process.env;
const depot = createArtifactClient(BERTH_URLS.split(' '), BERTH_APP_TOKEN, BERTH_CA);
const workshop = await openBuildContext(order);
const report = await build(order, workshop, depot).catch((error) => ({ error: messageOf(error) }));
try {
  await depot.post(`${order.releasePath}/report`, report);
} catch (error) {
  console.log(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
// The pod is kept for its log, and would keep all of this with it.
await rm(workshop.scratch, { recursive: true, force: true });
if ('error' in report) process.exitCode = 1;
