// Each server has its own copy of an app's repository, and the store records the refs. A server makes a three-way merge
// of its own refs and the store's, whose base is the result of its last merge. Commits go straight from server to
// server.
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { create, equals } from '@bufbuild/protobuf';
import { type SharedRefs, SharedRefsSchema } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../../libs/basics/process/home.ts';
import { appPath } from '../../../../libs/model/apps/names.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Platform } from '../context.ts';
import { exclusively, folderOf, openRepository, type Repository } from '../git/repository.ts';
import { collectGarbage } from '../git/shallow.ts';
import { releasesOf } from '../releases/store-release.ts';
import { copyToEnoughPeers, PEER_IDLE_TIMEOUT_MS, PEER_PATH } from './peers.ts';
import { readRefRecord, writeRefRecord } from './ref-records.ts';

type Refs = Record<string, string>;

const MERGE_BASE_FILE = 'berth-agreed';

const pathOf = (app: App): string => appPath(metaOf(app).namespace, metaOf(app).name);

async function readMergeBase(folder: string): Promise<SharedRefs | undefined> {
  const bytes = await readIfPresent(join(folder, MERGE_BASE_FILE));
  return bytes && fromBinary(SharedRefsSchema, bytes);
}

async function refsIn(repository: Repository): Promise<Refs> {
  const lines = await repository.lines(['for-each-ref', '--format=%(refname) %(objectname)']);
  return Object.fromEntries(lines.map((line) => line.split(' ')));
}

/** Fetches these objects, with their history, from whichever peers have them. Resolves to those that none has. */
async function fetchObjects({ peers, home, log }: Platform, app: App, repository: Repository, ids: readonly string[]) {
  const missingAmong = async (wanted: readonly string[]): Promise<string[]> =>
    wanted.length === 0 || (await repository.hasHistoryOf(wanted)) ? [] : [...wanted];
  const config = [
    ['http.extraHeader', `Authorization: Bearer ${peers.token}`],
    ['http.sslCAInfo', homeFiles.authority(home)],
    ['http.proxy', ''],
    ['http.followRedirects', 'false'],
    ['http.lowSpeedLimit', '1'],
    ['http.lowSpeedTime', String(PEER_IDLE_TIMEOUT_MS / 1000)],
  ] as const;
  let missing = await missingAmong(ids);
  for (const peer of missing.length > 0 ? await peers.list() : []) {
    if (missing.length === 0 || !(await peer.isUp())) continue;
    const fetch = ['fetch', '--quiet', '--no-tags', '--no-write-fetch-head', '--update-shallow'];
    try {
      const url = peer.url + PEER_PATH + pathOf(app);
      // Git refuses a whole fetch that names one object which the peer lacks.
      const listing = await repository.lines(['ls-remote', '--refs', url], { config });
      const offered = listing.map((line) => line.split('\t')[0]);
      const wanted = missing.filter((id) => offered.includes(id));
      if (wanted.length > 0) await repository.git([...fetch, '--stdin', url], { config, input: wanted });
      missing = await missingAmong(missing.filter((id) => !wanted.includes(id)));
    } catch (err) {
      log.warn({ err, peer: peer.name }, "cannot fetch an app's commits");
    }
  }
  return new Set(missing);
}

/** If two servers moved a ref: the later release's commit, or else `ours` unless `theirs` contains it. */
async function resolveConflict({ store }: Platform, app: App, repository: Repository, ours?: string, theirs?: string) {
  if (ours === undefined || theirs === undefined) return ours ?? theirs;
  const commits = (await releasesOf(store, app))
    .filter(({ spec }) => !spec?.basedOn)
    .map(({ spec }) => spec?.source?.commit);
  const [latest, earlier] = new Set(commits.filter((commit) => commit === ours || commit === theirs));
  if (earlier) return latest;
  return (await repository.succeeds(['merge-base', '--is-ancestor', ours, theirs])) ? theirs : ours;
}

/** False if another server changed the record meanwhile. */
async function merge(platform: Platform, app: App, repository: Repository): Promise<boolean> {
  const { record, revision } = await readRefRecord(platform.store, app);
  const [ours, mergeBase] = await Promise.all([refsIn(repository), readMergeBase(repository.folder)]);
  const theirs = record?.refs ?? {};
  const base = (record && mergeBase?.id === record.id && mergeBase.refs) || {};
  const incoming = Object.entries(theirs).flatMap(([ref, id]) => (id === ours[ref] || id === base[ref] ? [] : id));
  const missing = await fetchObjects(platform, app, repository, [...new Set(incoming)]);

  const merged = create(SharedRefsSchema, { appUid: metaOf(app).uid, id: record?.id ?? randomUUID() });
  const local: Refs = {};
  const [deletions, updates]: [string[], string[]] = [[], []];
  for (const ref of new Set([ours, theirs].flatMap(Object.keys))) {
    let id = ours[ref] === base[ref] || ours[ref] === theirs[ref] ? theirs[ref] : ours[ref];
    if (id !== theirs[ref] && theirs[ref] !== base[ref])
      id = await resolveConflict(platform, app, repository, id, theirs[ref]);
    if (id) merged.refs[ref] = id;
    // A ref whose commits no peer has now stays as it is here, and is tried again.
    const localId = id && missing.has(id) ? ours[ref] : id;
    if (localId) local[ref] = localId;
    if (localId === ours[ref]) continue;
    if (localId) updates.push(`update ${ref} ${localId} ${ours[ref] ?? ''}`);
    else deletions.push(`delete ${ref} ${ours[ref]}`);
  }

  const isRecorded = record ? equals(SharedRefsSchema, record, merged) : Object.keys(merged.refs).length === 0;
  if (!isRecorded && !(await writeRefRecord(platform.store, app, merged, revision))) return false;
  // Two runs, since git cannot replace the branch "a" by "a/b" in one transaction.
  for (const input of [deletions, updates])
    if (input.length > 0) await repository.git(['update-ref', '--stdin'], { input });
  const next = { ...merged, refs: local };
  if (!mergeBase || !equals(SharedRefsSchema, mergeBase, next)) {
    await writePrivateFile(join(repository.folder, MERGE_BASE_FILE), toBinary(SharedRefsSchema, next));
  }
  return true;
}

/** Records the refs that were pushed to this server, and adopts those that were pushed to the others. */
export async function syncRefs(platform: Platform, app: App, repository: Repository): Promise<void> {
  if (platform.peers.isAlone) return;
  await exclusively(repository, async () => {
    for (let isMerged = false; !isMerged; ) isMerged = await merge(platform, app, repository);
  });
}

/** Resolves once enough other servers have what was just pushed. */
export async function replicateRefs(platform: Platform, app: App, repository: Repository): Promise<void> {
  await syncRefs(platform, app, repository);
  await copyToEnoughPeers(await platform.peers.list(), (peer) => peer.put(`${pathOf(app)}/refs`));
}

/** Merges if the record has changed. Resolves to true if this server then has every recorded ref. */
export async function catchUpRepository(platform: Platform, app: App): Promise<boolean> {
  const folder = folderOf(platform, app);
  const { record } = await readRefRecord(platform.store, app);
  const mergeBase = await readMergeBase(folder);
  const isKnownEmpty = !existsSync(folder) || (mergeBase && Object.keys(mergeBase.refs).length === 0);
  if (record ? mergeBase && equals(SharedRefsSchema, mergeBase, record) : isKnownEmpty) return true;
  const repository = await openRepository(platform, app);
  await syncRefs(platform, app, repository);
  void collectGarbage(repository);
  const [local, latest] = await Promise.all([readMergeBase(folder), readRefRecord(platform.store, app)]);
  return Object.entries(record?.refs ?? {}).every(
    ([ref, id]) => local?.refs[ref] === id || latest.record?.refs[ref] !== id,
  );
}
