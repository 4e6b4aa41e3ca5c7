// The primary's end of a replica's link.
import type { MessageInitShape } from '@bufbuild/protobuf';
import {
  ReplicaQuery_Kind as Kind,
  type ReadBlocks,
  type ReplicaOf,
  type ReplicaQuery,
  type VolumeAnswerSchema,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { settlesWithin } from '../../../../libs/basics/async/wait.ts';
import { BerthError, invalid, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { failureOf } from '../../../../libs/basics/errors/failure.ts';
import { copyOn, movingCopyOf } from '../../../../libs/model/volumes/copies.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { checkSealed } from '../moves/seal.ts';
import { withReader } from '../transfer/blocks/block-reader.ts';
import { sendBlocks } from '../transfer/blocks/requests.ts';
import { bytesIn } from '../transfer/blocks/spans.ts';
import type { PeerLink } from '../transfer/network/link.ts';
import { type ChangeList, type Pacer, sendChanges } from '../transfer/pass.ts';
import { changesSince, coarsened, SENT_SPANS_MAX, versionOf } from './change-log.ts';
import { bootClockMs } from './clock.ts';
import { REQUEST_MAX_BYTES } from './draft.ts';
import type { Source } from './source.ts';
import { type CaptureRequest, HOLD_MAX_MS, type Sources } from './sources.ts';

/** A capture is shared while it is younger than this part of the interval. Replicas then ask at the same times. */
const SHARED_PART = 0.8;
/** Every pass may keep its capture this long. */
const FIRST_HOLD_MS = 1_000;
/** A volume that takes longer to answer is said to have changed, and the others' ages are not held up. */
const POLL_WAIT_MS = 1_000;

type Answer = MessageInitShape<typeof VolumeAnswerSchema>;

/** The record of a primary copy that this node may serve to that replica. */
function servedCopy(context: DiskContext, peer: string, replica: ReplicaOf): CopyRecord {
  const { node, copies, leases } = context;
  const { volume: id, generation, sealedBy } = replica;
  const spec = context.wanted().volumes.get(id)?.spec;
  if (context.signal.aborted) throw new BerthError('Unavailable', `the agent on ${node} is stopping`);
  const isListed = spec?.allocation?.node === node && copyOn(spec, peer, 'Replica')?.id === replica.id;
  if (!isListed || spec.dataGeneration !== generation)
    throw new BerthError('Aborted', `${node} has not heard of this replica`);
  const record = copies.records.get(id);
  if (record?.stage !== 'ready' || record.generation !== generation || record.isUnchecked)
    throw new BerthError('Aborted', `the primary copy on ${node} is not ready`);
  if (leases.isSuperseded(id)) refuse(`the copy on ${node} is no longer the primary one`);
  if (!leases.isGuarded(id)) throw new BerthError('Aborted', `the lease on ${node} is not enforced yet`);
  if (!copyOn(spec, node, 'Clone') || movingCopyOf(spec)) refuse(`${node} has no room for a clone, or is moving it`);
  if (sealedBy) checkSealed(context, id, sealedBy);
  return record;
}

export interface ServeOptions {
  readonly sources: Sources;
  /** The node's cap on what it reads for builds, rebuilds and scrubs. */
  readonly paceBulk: Pacer;
}

export async function serveReplicas(
  context: DiskContext,
  { sources, paceBulk }: ServeOptions,
  link: PeerLink,
  peer: string,
): Promise<void> {
  const held = new Set<Source>();

  function hold(forMs: number): void {
    for (const source of held) source.holds.set(link, Math.max(source.holds.get(link) ?? 0, performance.now() + forMs));
  }

  function release(): void {
    for (const source of held) source.holds.delete(link);
    held.clear();
  }

  /** One replica that is refused does not fail the others. */
  function admit({ replicas }: ReplicaQuery) {
    const volumes: Answer[] = [];
    const admitted = replicas.flatMap((replica) => {
      const answer: Answer = {};
      volumes.push(answer);
      const check = (): CopyRecord => servedCopy(context, peer, replica);
      try {
        const [record, source] = [check(), sources.of(replica.volume)];
        source.noteNeeded(replica.id, [replica.since, replica.whole]);
        return [{ replica, answer, record, source, check, isSealed: replica.sealedBy !== '' }];
      } catch (error) {
        answer.failure = failureOf(error);
        return [];
      }
    });
    return { volumes, admitted };
  }

  async function poll(query: ReplicaQuery): Promise<void> {
    const { volumes, admitted } = admit(query);
    const checks = admitted.map(async ({ replica, answer, record, source }) => {
      const isAtVersion = source.captured !== undefined && versionOf(source.captured.log) === replica.since;
      answer.isSame = isAtVersion && (await source.isUnchanged(record));
    });
    await settlesWithin(POLL_WAIT_MS, Promise.all(checks));
    await link.send({ case: 'answer', value: { volumes } });
  }

  async function confirm(query: ReplicaQuery): Promise<void> {
    const { volumes, admitted } = admit(query);
    for (const { replica, answer, source } of admitted) answer.isSame = await source.isAt(replica.since);
    release();
    await link.send({ case: 'answer', value: { volumes } });
  }

  async function changesFor(
    { source, check }: CaptureRequest,
    replica: ReplicaOf,
    answer: Answer,
  ): Promise<ChangeList> {
    const record = check();
    const { log, bytes, volumeBytes } = source.captured ?? refuse('its clone is gone');
    // A build may take many captures' time, and then asks for the changes since this version.
    source.noteNeeded(replica.id, [replica.since, replica.whole, versionOf(log)]);
    const changes = changesSince(log, replica.since);
    const listed = changes ?? { spans: await context.copies.captures.dataSpans(record), isCoarse: false };
    const { spans, isCoarse } = coarsened(listed, SENT_SPANS_MAX);
    Object.assign(answer, { volumeBytes, isCoarse });
    if (spans.length > 0) held.add(source);
    return { version: versionOf(log), unknown: !changes, bytes, spans };
  }

  async function capture(query: ReplicaQuery): Promise<void> {
    const arrivedAtMs = bootClockMs();
    const { volumes, admitted } = admit(query);
    if (new Set(admitted.map(({ source }) => source)).size < admitted.length) invalid('a volume is named twice');
    const intervalsMs = admitted.map(
      ({ source }) => context.wanted().volumes.get(source.id)?.spec?.replication?.intervalMilliseconds ?? 0,
    );
    const sinceMs = query.kind === Kind.CAPTURE ? arrivedAtMs - SHARED_PART * Math.min(...intervalsMs) : Infinity;
    release();
    const lists: ChangeList[] = [];
    const capturedAtMs = await sources.capture(admitted, sinceMs, async () => {
      for (const each of admitted) lists.push(await changesFor(each, each.replica, each.answer));
      hold(FIRST_HOLD_MS);
      return admitted[0]?.source.captured?.instant.atMs ?? arrivedAtMs;
    });
    await link.send({ case: 'answer', value: { volumes, capturedAfterMs: capturedAtMs - arrivedAtMs } });
    for (const changes of lists) await sendChanges(link, changes);
  }

  async function read(request: ReadBlocks): Promise<void> {
    const source = sources.of(servedCopy(context, peer, request.replica ?? invalid('it names no replica')).id);
    // The cap is shared, so one absurd request would put off every other node's builds.
    const bytes = bytesIn(request.spans);
    if (!(bytes >= 0 && bytes <= REQUEST_MAX_BYTES)) invalid('it asks for too much at once');
    // The replica's estimate may be short, and its confirmation ends the hold anyway.
    if (request.holdMs > 0 && request.holdMs <= HOLD_MAX_MS) {
      held.add(source);
      hold(HOLD_MAX_MS);
    }
    const sending = withReader(source.openReader(), (reader) => sendBlocks(link, reader, request));
    source.readers.set(link, sending);
    const pacing = request.isBulk && paceBulk(bytes);
    await sending.finally(() => source.readers.delete(link));
    await pacing;
  }

  try {
    while (true) {
      const frame = await link.receive('query', 'read');
      if (frame.case === 'read') await read(frame.value);
      else if (frame.value.kind === Kind.UNSPECIFIED) await poll(frame.value);
      else await (frame.value.kind === Kind.CONFIRM ? confirm : capture)(frame.value);
    }
  } finally {
    release();
  }
}
