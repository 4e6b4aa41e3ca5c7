// The HTTP handlers that an app's pods call: a build fetches its inputs and sends its outputs, and a process fetches
// its slug. Each checks the token that the pod was given.
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { create } from '@bufbuild/protobuf';
import type { Release } from '../../../../gen/berth/v1/app_pb.ts';
import { type App, type Build, BuildSchema } from '../../../../gen/berth/v1/app_pb.ts';
import { BerthError, invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { printable, quote } from '../../../../libs/basics/text/wording.ts';
import { accessKeys, appNames, PROCESS_TYPE } from '../../../../libs/model/apps/names.ts';
import { COMMAND_MAX_LENGTH, PROCESSES_MAX } from '../../../../libs/model/apps/procfile.ts';
import { isBeingBuilt, numberOf, withReleaseStatus } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { isOwnedBy, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { secretMatcher } from '../../../../libs/transport/trust/secret-matcher.ts';
import { bodyOf, parseJson } from '../../transport/http/bodies.ts';
import { type Exchange, reply } from '../../transport/http/server.ts';
import { blobKeys, DIGEST, withSpooled } from '../blobs/blob-store.ts';
import type { Platform } from '../context.ts';
import { readApp } from '../find-app.ts';
import { requireRelease, updateApp } from '../releases/store-release.ts';
import { builderArchive } from './builder-archive.ts';

const REPORT = { what: "the build's report", maxBytes: 256 * 1024 };
const GZIP = { 'content-type': 'application/gzip' };

const hasReported = ({ status }: Release): boolean => Boolean(status?.build || status?.message);

/** The controller keeps each token in a Secret that its app or its release owns. */
async function matchesToken(store: Store, token: string, owner: App | Release, secretName: string): Promise<boolean> {
  const secret = await store.getObject(kinds.Secret, siblingKey(owner, secretName));
  const expected = secret && isOwnedBy(secret, owner) ? secret.data[accessKeys.token] : undefined;
  return token !== '' && expected !== undefined && secretMatcher(expected)(token);
}

/** A slug token may download one app's slugs, for as long as the app exists. */
async function requireSlugToken(store: Store, exchange: Exchange): Promise<App> {
  const app = await readApp(store, exchange.params);
  if (app && (await matchesToken(store, exchange.token, app, appNames.slugToken(metaOf(app).name)))) return app;
  throw new BerthError('Unauthenticated', "that is not this app's slug token");
}

/** A build token opens one release's source, slug and report, and its app's cache, until the build reports. */
async function requireBuildToken(store: Store, exchange: Exchange): Promise<{ app: App; release: Release }> {
  const app = await readApp(store, exchange.params);
  const name = appNames.release(app?.metadata?.name ?? '', Number(exchange.params.release));
  const release = app && (await store.getObject(kinds.Release, siblingKey(app, name)));
  if (app && release && isOwnedBy(release, app) && isBeingBuilt(release) && !hasReported(release)) {
    if (await matchesToken(store, exchange.token, release, appNames.buildJob(name))) return { app, release };
  }
  throw new BerthError('Unauthenticated', 'that is not the token of a build that is under way');
}

async function sendBlob(platform: Platform, { response }: Exchange, key: string, what: string): Promise<void> {
  const blob = await (await platform.blobs()).get(key);
  if (blob === undefined) throw new BerthError('NotFound', `the slug store does not have ${what}`);
  await pipeline(blob, response.writeHead(200, GZIP));
}

export async function getSlug(platform: Platform, exchange: Exchange): Promise<void> {
  const app = await requireSlugToken(platform.store, exchange);
  await sendBlob(platform, exchange, blobKeys.of(metaOf(app).uid, exchange.params.digest ?? ''), 'this slug');
}

/** Sends the builder, the release's source or the app's cache. */
export async function getBuildInput(platform: Platform, exchange: Exchange): Promise<void> {
  const { app, release } = await requireBuildToken(platform.store, exchange);
  const { input } = exchange.params;
  if (input === 'builder') return void exchange.response.writeHead(200, GZIP).end(await builderArchive());
  const source = blobKeys.of(metaOf(app).uid, release.spec?.source?.digest ?? '');
  await sendBlob(platform, exchange, input === 'cache' ? blobKeys.cache(app) : source, `the ${input}`);
}

/** Stores a slug, which must match the digest in the URL, or the app's cache. */
export async function putBuildOutput(platform: Platform, exchange: Exchange): Promise<void> {
  const { app } = await requireBuildToken(platform.store, exchange);
  const expected = exchange.params.digest;
  const what = expected ? 'the slug' : 'the cache';
  const body = bodyOf(exchange.request, { what, maxBytes: platform.settings.maxSlugSize });
  await withSpooled(platform.home, body, async ({ file, digest }) => {
    if (expected && expected !== digest) throw new BerthError('InvalidArgument', 'the slug does not match its digest');
    await (await platform.blobs()).put(expected ? blobKeys.of(metaOf(app).uid, digest) : blobKeys.cache(app), file);
  });
  reply(exchange.response, 'stored');
}

/** An app's own code runs in its build, so the report is untrusted input. */
async function parseBuildReport(platform: Platform, app: App, report: Record<string, unknown>): Promise<Build> {
  const refuse = (fault: string): never => invalid(`${REPORT.what} ${fault}`);
  const count = (value: unknown): number => Math.min(2 ** 31 - 1, Math.max(0, Math.round(Number(value)) || 0));
  const processes = Object.entries(report.processes ?? {});
  if (processes.length > PROCESSES_MAX) refuse(`has more than ${PROCESSES_MAX} process types`);
  for (const [type, command] of processes) {
    const usable = typeof command === 'string' && command.length <= COMMAND_MAX_LENGTH && !command.includes('\0');
    if (!usable || !PROCESS_TYPE.test(type)) refuse(`has a process type, ${quote(type)}, that cannot be run`);
  }
  const slug = typeof report.slug === 'string' ? report.slug : '';
  if (slug && !(DIGEST.test(slug) && (await (await platform.blobs()).has(blobKeys.of(metaOf(app).uid, slug))))) {
    refuse('names a slug that was not stored');
  }
  return create(BuildSchema, {
    slug,
    slugBytes: BigInt(count(report.slugBytes)),
    language: typeof report.language === 'string' ? printable(report.language).slice(0, 60) : '',
    processes: Object.fromEntries(processes),
    durationMs: count(report.durationMs),
  });
}

/** Stores the report in the release's status. The controller then advances the release's phase. */
export async function postBuildReport(platform: Platform, exchange: Exchange): Promise<void> {
  const { store } = platform;
  const { app, release } = await requireBuildToken(store, exchange);
  const report = parseJson(String(await buffer(bodyOf(exchange.request, REPORT))), REPORT.what);
  const status =
    typeof report.error === 'string'
      ? { message: printable(report.error).slice(0, 1_000) || 'the build failed' }
      : { build: await parseBuildReport(platform, app, report) };
  await updateApp(store, app, async () => {
    const latest = await requireRelease(store, app, numberOf(release));
    if (!isBeingBuilt(latest) || hasReported(latest)) throw new BerthError('FailedPrecondition', 'the build is over');
    return { transaction: [putObject(withReleaseStatus(latest, status))] };
  });
  reply(exchange.response, 'stored');
}
