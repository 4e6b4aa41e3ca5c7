// The program that a build's pod runs: source in, slug or image out.
import { mkdir, mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { hasCode, messageOf, refuse } from '../libs/basics/errors/berth-error.ts';
import { digestOfFile } from '../libs/basics/net/http-transfer.ts';
import { BUILD_SPEC_VARIABLE, type BuildReport, type BuildSpec, CONFIG_PREFIX } from '../libs/model/apps/build-spec.ts';
import { RELEASE_STEP } from '../libs/model/apps/names.ts';
import { parseProcfile } from '../libs/model/apps/procfile.ts';
import { type ArtifactClient, createArtifactClient } from './artifact-client.ts';
import { type BuildContext, type BuildOutput, has, printHeading, run } from './build-context.ts';
import { buildByBuildpacks } from './buildpacks.ts';
import { buildImage } from './image/build-image.ts';
import { buildByLanguage } from './languages.ts';

async function openBuildContext(spec: BuildSpec): Promise<BuildContext> {
  const scratch = await mkdtemp(resolve('build-'));
  const [app, cache] = [join(scratch, 'app'), join(scratch, 'cache')];
  await Promise.all([mkdir(app), mkdir(cache)]);
  const variables = Object.entries(process.env);
  const config = variables.flatMap(([name, value = '']) =>
    name.startsWith(CONFIG_PREFIX) ? [[name.slice(CONFIG_PREFIX.length), value]] : [],
  );
  // BERTH_RUN_ID stays, since it is how the agent finds every process of the pod.
  const plain = variables.filter(([name]) => !name.startsWith('BERTH_') || name === 'BERTH_RUN_ID');
  const added = { HOME: scratch, SOURCE_VERSION: spec.commit, ...(spec.debug && { DEBUG: 'TRUE' }) };
  const environment = { ...Object.fromEntries(plain), ...added };
  return { app, cache, scratch, config: Object.fromEntries(config), environment };
}

const unpack = (build: BuildContext, file: string, folder: string): Promise<string> =>
  run(build, ['tar', '-xzof', file, '-C', folder], { label: 'tar' });

const pack = (build: BuildContext, folder: string, file: string): Promise<string> =>
  run(build, ['tar', '-czf', file, '-C', folder, '.'], { label: 'tar' });

/** The cache only saves time, so trouble with it never fails a build. */
async function withCache(
  build: BuildContext,
  artifacts: ArtifactClient,
  path: string,
  work: () => Promise<BuildOutput>,
): Promise<BuildOutput> {
  const file = join(build.scratch, 'cache.tgz');
  try {
    await artifacts.download(path, file, { optional: true });
    await unpack(build, file, build.cache);
    printHeading('Restored the cache');
  } catch (error) {
    if (!hasCode(error, 'NotFound')) console.log(`warning: building without the cache: ${messageOf(error)}`);
  }
  const output = await work();
  try {
    if ((await readdir(build.cache)).length === 0) return output;
    await pack(build, build.cache, file);
    await artifacts.upload(path, file);
  } catch (error) {
    console.log(`warning: the cache was not saved: ${messageOf(error)}`);
  }
  return output;
}

async function readProcfile(build: BuildContext): Promise<Map<string, string>> {
  return has(build, 'Procfile') ? parseProcfile(await readFile(join(build.app, 'Procfile'))) : new Map();
}

async function runBuild(spec: BuildSpec, build: BuildContext, artifacts: ArtifactClient): Promise<BuildReport> {
  const source = join(build.scratch, 'source.tgz');
  await artifacts.download(`${spec.releasePath}/source`, source);
  if ((await digestOfFile(source)) !== spec.sourceDigest) refuse('the stored source does not match its digest');
  await unpack(build, source, build.app);
  // A mistake in the Procfile should fail before dependencies are installed. It is read again later, since a build may
  // write it.
  await readProcfile(build);

  const compile = (): Promise<BuildOutput> =>
    spec.buildpacks.length > 0 ? buildByBuildpacks(build, spec.buildpacks) : buildByLanguage(build);
  const { language, defaults } = await (spec.image
    ? buildImage(build, source, spec.image)
    : withCache(build, artifacts, `${spec.releasePath}/cache`, compile));
  const declared = await readProcfile(build);
  const runsSomething = (types: Map<string, string>): boolean =>
    [...types.keys()].some((type) => type !== RELEASE_STEP);
  const processes = runsSomething(declared) ? declared : new Map([...defaults, ...declared]);
  if (!runsSomething(processes)) refuse('there is nothing to run; add a Procfile with a line such as "web: ./server"');
  printHeading(`Process types: ${[...processes.keys()].join(', ')}`);
  const report = () => ({ language, processes: Object.fromEntries(processes), durationMs: performance.now() });
  if (spec.image) return report();

  const file = join(build.scratch, 'slug.tgz');
  await pack(build, build.app, file);
  const slug = await digestOfFile(file);
  const slugBytes = await artifacts.upload(`${spec.releasePath}/slugs/${slug}`, file);
  printHeading(`Stored the slug: ${Math.ceil(slugBytes / 1024).toLocaleString('en')} KiB, ${slug.slice(0, 19)}`);
  return { ...report(), slug, slugBytes };
}

const spec: BuildSpec = JSON.parse(process.env[BUILD_SPEC_VARIABLE] ?? '');
const { BERTH_URLS = '', BERTH_APP_TOKEN = '', BERTH_CA } = process.env;
const artifacts = createArtifactClient(BERTH_URLS.split(' '), BERTH_APP_TOKEN, BERTH_CA);
const build = await openBuildContext(spec);
const report = await runBuild(spec, build, artifacts).catch((error) => ({ error: messageOf(error) }));
try {
  await artifacts.post(`${spec.releasePath}/report`, report);
} catch (error) {
  console.log(`error: ${messageOf(error)}`);
  process.exitCode = 1;
}
// The pod is kept for its log, and these files would be kept with it.
await rm(build.scratch, { recursive: true, force: true });
if ('error' in report) process.exitCode = 1;
