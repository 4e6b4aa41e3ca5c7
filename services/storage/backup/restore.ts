import { create } from '@bufbuild/protobuf';
import type { BackupEntry } from '../../../gen/berth/internal/v1/backup_pb.ts';
import { type Head, HeadSchema, RestoreSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { LEASES } from '../../../libs/transport/store/operations.ts';
import { epochOf, LAST_RESTORE, RESTORES, startOfEpoch } from '../../../libs/transport/store/restores.ts';
import type { ClusterKeys } from '../../../libs/transport/trust/keys.ts';
import type { Backend, BackendWrites } from '../backends/backend.ts';
import { createBatcher } from '../backends/batcher.ts';
import { backendKey } from '../contents/collections.ts';
import { createEnvelopes } from '../contents/envelopes.ts';
import { FORMAT_VERSION, readHead } from '../leases/head.ts';

/** A leader on the default lease renews the head twice in this time. */
const LEADER_WATCH_MS = 2_500;
const LEADER_POLL_MS = 100;

export interface StoreRestoreOptions {
  readonly keys: ClusterKeys;
  readonly backup: { readonly time: string; readonly revision: bigint };
  /** Whether what the store holds may be discarded. */
  readonly replace: boolean;
  /** For when this machine's clock is behind that of an earlier restore. */
  readonly minEpoch?: bigint;
}

/** A store that is being filled. Until `finish`, no Berth will open it. */
export interface RestoreWriter {
  add(entry: BackupEntry): Promise<void>;
  finish(heldTargets?: string[]): Promise<void>;
}

async function refuseIfInUse(backend: Backend, { holder, beat }: Head): Promise<void> {
  if (backend.exclusive || holder === '') return;
  for (const untilMs = performance.now() + LEADER_WATCH_MS; performance.now() < untilMs; ) {
    await sleep(LEADER_POLL_MS);
    if ((await readHead(backend)).head.beat === beat) continue;
    refuse(`Berth is running on ${backend.location}; stop it before a restore`);
  }
}

/** Marks the store as incomplete, and empties it. */
export async function beginRestore(backend: Backend, options: StoreRestoreOptions): Promise<RestoreWriter> {
  const { keys, backup, replace, minEpoch = 0n } = options;
  let { head, bytes } = await readHead(backend);
  await refuseIfInUse(backend, head);
  if (bytes && !head.restoring && !replace)
    refuse(`the store at ${backend.location} holds data; --replace discards it`);

  // The clock is what orders two restores of one backup, when each finds an empty store.
  const passed = [backup.revision, head.revision, head.term].map((each) => epochOf(each) + 1n);
  const epochStart = startOfEpoch([BigInt(Date.now()), minEpoch, ...passed].reduce((a, b) => (a > b ? a : b)));
  const envelopes = createEnvelopes(keys);

  async function commit(writes: BackendWrites, restoring = true): Promise<void> {
    const position = { term: epochStart, revision: epochStart, beat: head.beat + 1n };
    head = create(HeadSchema, { ...position, formatVersion: FORMAT_VERSION, keyCheck: envelopes.keyCheck, restoring });
    const next = toBinary(HeadSchema, head);
    if (!(await backend.commit(bytes, next, writes))) {
      throw new BerthError('Aborted', `something else has written to ${backend.location}; stop it, and restore again`);
    }
    bytes = next;
  }

  await commit(new Map());
  const old: string[] = [];
  for await (const [path] of backend.load()) old.push(path);
  const batcher = createBatcher(backend, commit);
  for (const path of old) await batcher.add(path, undefined);

  return {
    async add(entry) {
      if (entry.collection === LEASES || entry.collection === RESTORES) return;
      const path = backendKey(entry.collection, entry.key);
      await batcher.add(path, envelopes.pack(path, entry));
    },
    async finish(heldTargets = []) {
      await batcher.flush();
      const times = { backupTime: backup.time, restoreTime: timestamp() };
      const value = toBinary(RestoreSchema, { ...times, backupRevision: backup.revision, epochStart, heldTargets });
      const path = backendKey(LAST_RESTORE.collection, LAST_RESTORE.key);
      await commit(new Map([[path, envelopes.pack(path, { revision: epochStart, value, labels: {} })]]), false);
    },
  };
}
